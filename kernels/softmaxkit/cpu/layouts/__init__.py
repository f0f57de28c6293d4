"""Ways to lay a block of rows across the lanes of a vector, behind one interface."""
