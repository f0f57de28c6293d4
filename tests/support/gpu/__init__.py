"""Run the CUDA kernels with no GPU: compile them offline, and interpret their PTX."""
