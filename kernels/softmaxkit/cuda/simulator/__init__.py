"""What Numba's simulator needs to run the kernels' source on the host."""
