"""Fast, accurate softmax, cross-entropy and SGD kernels."""
