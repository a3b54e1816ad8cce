"""Logs with finitely many states and actions, grouped into cells."""
