"""How a kernel is compiled, cached, called and run on threads."""
