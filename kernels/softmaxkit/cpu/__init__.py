"""Private: the CPU kernels. They trust their arguments, which `api` has checked."""
