"""Proximal Newton steps on a working set: for an L1 penalty, and for small tables with any penalty."""
