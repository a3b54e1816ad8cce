"""Features of continuous states that are learned from the logs."""
