"""The suite that verifies and profiles softmaxkit's kernels, or anyone's.

The names in `__all__` and the `softmaxkit` command are the public interface.
"""

from ._verify._run import Failure, Verification, assert_verified, verify

__all__ = ["Failure", "Verification", "assert_verified", "verify"]
