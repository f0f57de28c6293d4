"""The linear model and its training."""
