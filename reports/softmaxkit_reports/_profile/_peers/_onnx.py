"""ONNX Runtime, on a graph of the operation alone. Where softmaxkit is given `out`, its output is bound too."""

from functools import partial

import numba
import onnxruntime
from onnx import helper, numpy_helper

from ..._arrays import Array
from ..._operations._workloads import Inputs
from ._forms import Forms, is_half, is_sparse

_SCORES = helper.make_node("Gemm", ["0", "1", "2"], ["z"], transB=1)
# The arguments are named by their positions, and the last node's output is the result.
_GRAPHS = {
    "softmax": [helper.make_node("Softmax", ["0"], ["y"])],
    "log_softmax": [helper.make_node("LogSoftmax", ["0"], ["y"])],
    "logsumexp": [helper.make_node("ReduceLogSumExp", ["0"], ["y"], axes=[-1], keepdims=0)],
    "linear_scores": [_SCORES],
    "predict": [_SCORES, helper.make_node("ArgMax", ["z"], ["y"], axis=-1, keepdims=0)],
    "predict_proba": [_SCORES, helper.make_node("Softmax", ["z"], ["y"])],
}


def forms(op: str, inputs: Inputs) -> Forms:
    if op not in _GRAPHS or inputs.kwargs.keys() - {"out"}:
        return
    if inputs.differentiated or is_half(inputs) or is_sparse(inputs):
        return
    x, *weights = inputs.args
    session = _session(op, x, weights)
    if "out" not in inputs.kwargs:
        yield "run", partial(session.run, None, {"0": x})
        return
    out, binding = inputs.fresh().kwargs["out"], session.io_binding()
    binding.bind_ortvalue_input("0", onnxruntime.OrtValue.ortvalue_from_numpy(x))
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(out))
    yield "bound", lambda: (session.run_with_iobinding(binding), out)


def _session(op: str, x: Array, weights: list[Array]) -> onnxruntime.InferenceSession:
    """The weights are constants of the graph, as in an exported model, so that they are packed once."""
    given = helper.make_tensor_value_info("0", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    result = helper.make_empty_tensor_value_info(_GRAPHS[op][-1].output[0])
    constants = [numpy_helper.from_array(weight, str(i)) for i, weight in enumerate(weights, 1)]
    graph = helper.make_graph(_GRAPHS[op], op, [given], [result], constants)
    # Old versions of the format, which every runtime reads.
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = numba.get_num_threads()
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
