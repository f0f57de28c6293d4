"""What a run found: its records, their file, and the summaries and comparisons made from them."""
