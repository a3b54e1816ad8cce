"""The pass over the logged rows that every kind of fit shares."""
