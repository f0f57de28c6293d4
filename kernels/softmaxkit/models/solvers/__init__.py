"""The ways to minimise the objective. Each sees checked data, and no estimator."""
