"""From a checked call to its kernels: choose them, convert what they cannot read, and allocate."""
