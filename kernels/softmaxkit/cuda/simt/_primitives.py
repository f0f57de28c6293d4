"""All that kernels may use beyond plain Python. One kernel source then serves the GPU and the simulator."""

from typing import Any

from ..runtime._toolkit import SIMULATED

if SIMULATED:
    from ..simulator import _stand_ins as _source
else:
    from . import _intrinsics as _source  # type: ignore[no-redef]

# An array argument: `p[i]` loads, `p[i] = v` stores and `p + n` advances. 16-bit floats load as float32.
DevicePointer = Any
# float32 or float64.
Real = Any

device, inlined, stepping = _source.device, _source.inlined, _source.stepping
int32, int64, float32, float64 = _source.int32, _source.int64, _source.float32, _source.float64

thread_index, block_size = _source.thread_index, _source.block_size
block_index, grid_size = _source.block_index, _source.grid_size

present, registers, shared, pack_mover = _source.present, _source.registers, _source.shared, _source.pack_mover
chunk_picker, pinned, prefetch = _source.chunk_picker, _source.pinned, _source.prefetch

fmax, fmin, fma, reciprocal = _source.fmax, _source.fmin, _source.fma, _source.reciprocal
exp2, log1p = _source.exp2, _source.log1p
low_bits_as_exponent, without_fraction = _source.low_bits_as_exponent, _source.without_fraction

# Only a barrier orders one thread's loads and stores with another's. A shuffle does not, even within a warp.
barrier, warp_barrier = _source.barrier, _source.warp_barrier
warp_max, warp_sums, warp_row_summer = _source.warp_max, _source.warp_sums, _source.warp_row_summer


def unrolled(count: int, step: Any) -> Any:
    """A device function `(state, fixed) -> state` that takes `state = step(j, state, fixed)` for each j below `count`.

    The compiler leaves a long loop rolled up, and the registers that it indexes then move to memory.
    """
    if not count:
        return device(lambda state, fixed: state)
    earlier = unrolled(count - 1, step)
    return device(lambda state, fixed: step(count - 1, earlier(state, fixed), fixed))
