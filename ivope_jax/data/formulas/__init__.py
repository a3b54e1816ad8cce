"""From a table and two formulas to per-row matrices. Importing the modules here needs the `formula` extra."""
