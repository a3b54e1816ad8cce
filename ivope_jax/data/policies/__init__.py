"""Policies and starts as users write them, for finitely many states."""
