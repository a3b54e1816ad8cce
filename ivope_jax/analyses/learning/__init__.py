"""Learning a policy from a fit."""
