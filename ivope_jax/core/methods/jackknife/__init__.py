"""The jackknife, for an instrument of levels, for a basis, and beside absorbed effects."""
