"""The public functions inside users' `@njit` code.

They apply the same rules and run the same machine code as a call from Python, on the calling thread, since the
caller may be inside a parallel loop. A call that breaks a rule is made again from Python, which words the error.
"""

from . import _loss, _rows, _rules, _sample, _sgd  # noqa: F401
