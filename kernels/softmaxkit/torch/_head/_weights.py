"""Which rows count, and how much."""

from torch import Tensor

from .._composed_losses import counted_rows, scaled_weights
from .._criterion import Criterion, replaced


def counted_row_numbers(criterion: Criterion) -> Tensor | None:
    """None if every row counts."""
    counted = counted_rows(criterion, 1)
    return None if counted is None or counted.all() else counted.nonzero()[:, 0]


def unreduced(criterion: Criterion, rows: Tensor, n_classes: int) -> Criterion:
    """For row losses shaped and typed like `rows`. A mean's weights are scaled, so that no product overflows."""
    by_class, by_row, class_scale = scaled_weights(criterion, rows.unsqueeze(-1), n_classes)
    options = replaced(criterion.options, reduction="none")
    if isinstance(options.z_loss, Tensor) or options.z_loss != 0:
        options = replaced(options, z_loss=options.z_loss / class_scale)
    return Criterion(criterion.target, by_class, by_row, options)
