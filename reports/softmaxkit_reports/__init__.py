"""The suite that verifies and profiles softmaxkit's kernels, or anyone's.

The names in `__all__` and the `softmaxkit` command are the public interface.
"""

from ._ulp import ulp_error
from ._verify._outcome import Failure, Verification
from ._verify._run import assert_verified, verify

__all__ = ["Failure", "Verification", "assert_verified", "ulp_error", "verify"]
