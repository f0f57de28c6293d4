"""Timing: the contenders, the hardware's limits, the one timer, and the training run."""
