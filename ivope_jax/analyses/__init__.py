"""One analysis for each further method of a fit or an evaluation."""
