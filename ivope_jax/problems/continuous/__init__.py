"""`fit_continuous`: reading its logs, learning its features, and growing them until the values settle."""
