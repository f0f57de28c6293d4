"""Verification: running a case, finding the cause of a failure, and shrinking its input."""
