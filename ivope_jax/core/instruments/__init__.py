"""How to project on the instrument: by its levels, or on a basis."""
