"""A language model's head: a linear layer and a function of its scores, which are never all held at once.

A *slab* is the scores of as many rows as one matrix product makes. A *strip* is the few rows of a slab that the row
kernels take at a time, while they are in cache. A *block* is the weights of as many classes as stay in cache.
"""

from ._arguments import of_linear_scores
from ._functions import linear_kl_divergence, linear_log_probs

__all__ = ["linear_kl_divergence", "linear_log_probs", "of_linear_scores"]
