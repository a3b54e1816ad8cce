"""A policy's value in a randomised experiment, from the returns that were observed."""
