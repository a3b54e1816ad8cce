"""Runs the core in float64 on labelled problems, and explains what comes back."""
