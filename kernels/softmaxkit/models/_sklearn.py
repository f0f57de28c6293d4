"""The border with scikit-learn: the only module that imports its private names.

They declare and check constructor parameters, for which scikit-learn has no public interface. Its estimator checks,
and users' code, expect exactly the error that they raise.
"""

from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    InvalidParameterError,
    Options,
    StrOptions,
    validate_parameter_constraints,
)

__all__ = ["Hidden", "Interval", "InvalidParameterError", "Options", "StrOptions", "validate_parameter_constraints"]
