"""Influence functions, standard errors and the bootstrap."""
