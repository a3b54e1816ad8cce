"""What a policy is worth in a fitted model, and whether the logs determine that."""
