"""What only a real GPU shows: streams, graphs, threads, the libraries together, and offsets past 32 bits."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_same
from support.gpu.backends import NumbaArrays
from support.gpu.checks import check_gradient
from support.linear import linear_problem
from support.processes import run_function

pytestmark = pytest.mark.gpu
# About 50 ms.
DELAY_CYCLES = 10**8


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    return torch


def late_logits(torch):
    """Logits that the current stream fills only after a while. A kernel on another stream would see NaN."""
    x = torch.full((64, 100), torch.nan, device="cuda")
    softmaxkit.softmax(x)
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY_CYCLES)
    return x.fill_(1)


@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_work_goes_on_the_callers_stream_without_waiting(torch, library):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x, out = late_logits(torch), torch.empty(64, 100, device="cuda")
        if library == "torch":
            softmaxkit.softmax(x, out=out)
        elif library == "cupy":
            cupy = pytest.importorskip("cupy")
            with cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream))):
                softmaxkit.softmax(cupy.asarray(x), out=cupy.asarray(out))
        else:
            from numba import cuda

            bound = [cuda.as_cuda_array(a).bind(cuda.external_stream(stream.cuda_stream)) for a in (x, out)]
            softmaxkit.softmax(bound[0], out=bound[1])
        assert library != "torch" or not stream.query()
        np.testing.assert_allclose(out.cpu(), 0.01, rtol=1e-6)


def test_arrays_of_another_library_are_waited_for(torch):
    cupy = pytest.importorskip("cupy")
    logits = cupy.zeros((64, 100), np.float32)
    softmaxkit.cross_entropy(logits, logits)
    with torch.cuda.stream(torch.cuda.Stream()):
        loss = softmaxkit.cross_entropy(logits, late_logits(torch))
    assert isinstance(loss, cupy.ndarray)
    assert float(loss) == pytest.approx(100 * np.log(100))


def test_another_library_waits_before_it_reuses_an_argument(torch):
    cupy = pytest.importorskip("cupy")
    p, upstream = torch.full((64, 100), 0.01, device="cuda"), cupy.ones((64, 100), np.float32)
    softmaxkit.softmax_backward(p, upstream)
    upstream.fill(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        result = softmaxkit.softmax_backward(p, upstream)
        upstream.fill(np.nan)
        assert result.isfinite().all()


def test_softmax_can_be_captured_in_a_graph(torch):
    x, graph = torch.zeros(8, 1000, device="cuda"), torch.cuda.CUDAGraph()
    softmaxkit.softmax(x)
    with torch.cuda.graph(graph):
        result = softmaxkit.softmax(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(result, x.softmax(-1))


def test_threads_get_their_own_verdicts(gpu, rng):
    x = gpu.put(rng.normal(size=(100, 10)))
    good, bad = gpu.put(np.full(100, 3)), gpu.put(np.full(100, 10))
    expected = gpu.cross_entropy(x, good)

    def work(_):
        with pytest.raises(ValueError, match="is 10"):
            softmaxkit.cross_entropy(x, bad)
        return softmaxkit.cross_entropy(x, good)

    with ThreadPoolExecutor(4) as pool:
        for loss in pool.map(work, range(40)):
            assert_same(gpu.get(loss), expected)


def _loss_before_and_after_a_reset():
    import numpy as np
    from numba import cuda

    import softmaxkit

    for _ in range(2):
        x, labels = cuda.to_device(np.zeros((5, 10), np.float32)), cuda.to_device(np.arange(5))
        np.testing.assert_allclose(softmaxkit.cross_entropy(x, labels).copy_to_host(), np.log(10), rtol=1e-6)
        cuda.current_context().reset()


def test_memory_that_a_reset_of_numba_has_freed_is_not_used_again():
    run_function(_loss_before_and_after_a_reset)


def test_numba_arrays_reach_cublas_through_torch_or_say_what_is_missing(torch, rng, monkeypatch):
    gpu, problem, find_spec = NumbaArrays(), linear_problem(rng, 9, 5, 40, np.float32), importlib.util.find_spec
    hidden = {"cupy"}
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *a: None if name in hidden else find_spec(name, *a))
    check_gradient(gpu, *problem, np.arange(9))
    hidden.add("torch")
    with pytest.raises(ImportError, match="install CuPy"):
        gpu.predict(*problem)


def test_offsets_past_32_bits(torch):
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    memory = torch.empty(2**31 + 2**22, dtype=torch.float16, device="cuda")
    for width in 10, 1001, 50_257:
        x = memory[: len(memory) // width * width].view(-1, width).normal_()
        last, labels = x[-3:].cpu().double().numpy(), torch.ones(len(x), dtype=torch.uint8, device="cuda")
        losses, _ = softmaxkit.cross_entropy_grad(x, labels, out=x, reduction="none")
        exact = reference.cross_entropy_grad(last, np.ones(3, int), reduction="none")
        np.testing.assert_allclose(losses[-3:].cpu(), exact[0], rtol=1e-3)
        np.testing.assert_allclose(x[-3:].cpu(), exact[1], rtol=1e-3, atol=1e-7)
