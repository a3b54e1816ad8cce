"""From users' tables, formulas and policies to checked arrays."""
