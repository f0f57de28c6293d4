"""A pytest plugin: a test, or a module of tests, skips if it fails for want of an optional package."""

import importlib.util
from contextlib import contextmanager

import pytest

OPTIONAL = "cupy dask distributed jax onnx onnxruntime pandas polars pyarrow torch transformers xarray"
# Found at the start, so that a test which hides a package still fails if the library needs it.
ABSENT = {name for name in OPTIONAL.split() if not importlib.util.find_spec(name)}


@contextmanager
def skipping_what_is_absent():
    try:
        yield
    except Exception as error:
        for cause in error, error.__cause__:
            if isinstance(cause, ModuleNotFoundError) and (package := str(cause.name).partition(".")[0]) in ABSENT:
                pytest.skip(f"needs {package}", allow_module_level=True)
        raise


class Module(pytest.Module):
    def collect(self):
        with skipping_what_is_absent():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping_what_is_absent():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skipping_what_is_absent():
        return (yield)
