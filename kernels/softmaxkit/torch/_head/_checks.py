"""Apply the front end's rules to a whole call. A kernel may see only one strip, and would name a position in that."""

from .._routes import can_read_shapes
from .._rules import check_loss
from ._call import Call, Operands


def check_call(call: Call, operands: Operands) -> None:
    if not can_read_shapes():
        return
    student, *teachers = operands.heads()
    try:
        check_loss("linear_cross_entropy", student, call.criterion)
    except ValueError as error:
        if not str(error).startswith(("target[", "sample_weight[")):
            raise error from None
        raise _as_the_caller_sees(error, call, operands) from None
    for teacher in teachers:
        try:
            check_loss("linear_cross_entropy", teacher, call.criterion)
        except (TypeError, ValueError) as error:
            raise type(error)(f"teacher_{error}") from None
        if len(teacher.W) != len(student.W):
            raise ValueError(f"teacher_W has {len(teacher.W)} rows; expected {len(student.W)}, one for each class of W")


def _as_the_caller_sees(error: ValueError, call: Call, operands: Operands) -> ValueError:
    """The error for a bad entry, with the argument's own name and a position in its own shape."""
    rows, (target, _, sample_weight, *_) = tuple(call.row_shape), call.criterion
    criterion = call.criterion._replace(
        target=target.reshape(rows + target.shape[1:]),
        sample_weight=None if sample_weight is None else sample_weight.reshape(rows),
    )
    scores = operands.W.new_zeros((), dtype=call.dtype()).expand(*rows, len(operands.W))
    try:
        check_loss("cross_entropy", (scores,), criterion)
    except ValueError as in_own_shape:
        error = in_own_shape
    return ValueError(str(error).replace("target", "labels", 1)) if call.function == "log_probs" else error
