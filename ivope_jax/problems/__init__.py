"""Fitted logs with their labels, and named estimates from them: what checks and analyses start from."""
