"""The one reader, and the one record of the logs that every kind of fit ends in."""
