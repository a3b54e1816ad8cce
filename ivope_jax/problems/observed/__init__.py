"""Estimates that correct a randomised experiment's observed returns."""
