"""The public functions inside users' `@njit` code.

They run the same machine code as a call from Python, on the calling thread, since the caller may be
inside a parallel loop. Arrays are handed on as arguments of a further function, which keeps a converted
copy alive while the kernel reads it through a pointer.
"""

from . import _loss, _sgd, _softmax  # noqa: F401
