"""Sizes named after the branch that they reach. test_dispatch.py checks that they do."""

H100_SHARED_BYTES = 227 * 1024

# For each branch, a width that reaches it in the simulator, and widths around its limits on a GPU.
WIDTHS = {
    "tiled": (7, [1, 2, 3, 10, 31, 32, 48, 63, 64]),
    "lanes": (67, [65, 68, 100, 127, 128, 255, 512]),
    "warp": (600, [513, 1000, 1023, 1024]),
    "block": (1030, [1025, 4096, 5001, 16_384, 16_385, 32_767, 32_768]),
    "two_pass": (4701, [32_769, 50_257, 128_256]),
    "split": (5203, [262_145, 1_000_003]),
}


def widths(gpu, branch):
    small, large = WIDTHS[branch]
    return large if gpu.real else [small]


# (rows, features, classes) in the simulator, and on a GPU.
LINEAR_SHAPES = {
    "fused-one-short-tile": ((3, 70, 2), (3, 70, 2)),
    "fused-many-tiles": ((270, 3, 3), (50_001, 33, 3)),
    "fused-8-classes": ((9, 5, 7), (1000, 1025, 7)),
    "fused-12-classes": ((20, 9, 10), (6000, 784, 10)),
    "fused-class-groups": ((9, 5, 29), (3000, 129, 29)),
    "wide": ((9, 5, 33), (1000, 65, 33)),
    "wide-slabs": ((35, 400, 70), (8000, 16, 5000)),
}
