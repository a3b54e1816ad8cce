"""The policy file: JSON that holds data only."""
