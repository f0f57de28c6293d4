"""Ways to lay rows across threads, behind one interface."""
