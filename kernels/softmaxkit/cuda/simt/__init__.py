"""What a thread can use beyond plain Python: intrinsics, exp and reductions."""
