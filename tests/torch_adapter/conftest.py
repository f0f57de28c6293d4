"""softmaxkit.torch against torch's own functions, on each device."""

import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["*.py"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA build of torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def leaf(device, rng):
    import torch

    return lambda *shape, dtype=torch.float64: torch.tensor(
        rng.normal(size=shape), dtype=dtype, device=device, requires_grad=True
    )


@pytest.fixture
def labels(device, rng):
    import torch

    return lambda n_classes, *shape: torch.tensor(rng.integers(n_classes, size=shape), device=device)
