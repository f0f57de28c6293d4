"""Preconditioned L-BFGS, for an L2 penalty on data of any size, wherever it lies."""
