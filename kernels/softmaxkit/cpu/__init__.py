"""Private: the CPU kernels. They trust their arguments, which `ops` has checked."""
