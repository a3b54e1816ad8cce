"""Logs too large for one table or one process."""
