"""Results as text, HTML and plots. Nothing here computes an estimate."""
