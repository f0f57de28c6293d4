"""Training data: its checks, its blocks of rows, and the passes over them."""
