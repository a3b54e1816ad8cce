"""Columns of any dataframe library as numbers and integer codes."""
