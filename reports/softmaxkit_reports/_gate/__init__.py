"""The regression gate: two git revisions of the kernels, timed against each other."""
