"""Values whose operators emit vector instructions, and the elementary functions on them."""
