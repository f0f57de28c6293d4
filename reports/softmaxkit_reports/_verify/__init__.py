"""Verification: cases, what each should give, running one, and shrinking a failure."""
