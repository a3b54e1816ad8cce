"""Estimates that are made of other estimates, and of their scores."""
