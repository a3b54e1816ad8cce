"""Features and instruments for continuous states, built from the columns with no formula."""
