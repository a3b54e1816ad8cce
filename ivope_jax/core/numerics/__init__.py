"""Arithmetic, linear algebra and pytrees. Nothing here knows of the estimator."""
