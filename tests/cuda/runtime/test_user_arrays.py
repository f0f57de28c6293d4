"""Arrays that the kernels cannot read are refused by name, before anything is launched."""

from types import SimpleNamespace

import numpy as np
import pytest

import softmaxkit
from softmaxkit.cuda.runtime._arrays import DeviceArray
from support.gpu.offline import HostArray


class DTensor:
    """As torch describes a tensor subclass with no storage, without needing a CUDA build of torch."""

    is_cuda, is_nested, dtype, shape = True, False, "torch.int64", (2,)

    def __init__(self, offset=0, negated=False):
        self.storage_offset, self.is_neg, self.numel = lambda: offset, lambda: negated, lambda: 2

    def data_ptr(self):
        return 8 * self.storage_offset()


class FakeTensor(DTensor):
    def data_ptr(self):
        raise RuntimeError("Cannot access data pointer of Tensor")


class NestedTensor(DTensor):
    is_nested = True


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (DTensor(), "target is a DTensor with no memory"),
        (DTensor(offset=5), "target is a DTensor with no memory"),
        (FakeTensor(), "target is a FakeTensor with no memory"),
        (NestedTensor(), "target is a nested tensor"),
        (DTensor(negated=True), r"target\.resolve_neg"),
        (
            SimpleNamespace(__cuda_array_interface__={"shape": (2,), "typestr": "<i8", "data": (0, False)}),
            "target is a SimpleNamespace with no memory",
        ),
    ],
)
def test_labels_that_are_not_in_memory(labels, message):
    with pytest.raises(TypeError, match=message):
        softmaxkit.cross_entropy(HostArray(np.zeros((2, 3))), labels)


def test_an_empty_array_has_rows_though_it_has_no_address():
    assert DeviceArray(0, (300, 0), "float32").rows(256, 512).shape == (44, 0)


def test_interleaved_arrays_overlap_but_share_no_element():
    even, odd, later_even = (DeviceArray(4096 + 4 * i, (8,), "float32", strides=(2,)) for i in range(3))
    assert even.overlaps(odd)
    assert not even.shares_elements(odd)
    assert even.shares_elements(later_even)
