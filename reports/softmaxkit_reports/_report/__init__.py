"""The report: its training run, its plots and its page."""
