"""Runs the core for the labelled layer: in float64, in batches, and from one cache of compiled programs."""
