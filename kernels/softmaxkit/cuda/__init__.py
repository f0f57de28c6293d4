"""Private: the back end for NVIDIA GPUs. Each of these layers imports only from those below it.

_backend, _transfers   the entry points
_support               whether the kernels can run on a GPU
linear                 the linear model and SGD
formulas               each operation on rows
layouts                which thread takes which classes
simt                   what a thread can use beyond plain Python
simulator              stand-ins for that, on the host
runtime                arrays, queues, compiling and launching
_tuning                every size, with its reason
"""
