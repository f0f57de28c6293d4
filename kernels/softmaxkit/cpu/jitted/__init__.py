"""The public functions inside users' `@njit` code.

They apply the same rules and run the same machine code as a call from Python, on the calling thread, since the
caller may be inside a parallel loop. A call that breaks a rule is made again from Python, which words the error.
"""

from . import _rules  # noqa: F401
from ._loss import loss
from ._rows import along_rows
from ._sample import sample
from ._sgd import update

# Each decorates a public function.
__all__ = ["along_rows", "loss", "sample", "update"]
