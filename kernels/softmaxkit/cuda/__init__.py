"""Private: the numba.cuda kernels. They take checked, contiguous arrays and a queue to launch on."""
