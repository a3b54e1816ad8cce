"""How to look up φ(s, a): one-hot, in a table, or row by row."""
