"""The table of operations, and what its rows name: cases and bounds to verify, inputs, costs and sizes to time."""
