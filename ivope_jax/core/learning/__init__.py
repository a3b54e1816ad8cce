"""Gradient ascent on a policy's parameters."""
