"""Arrays on the host, in the forms that the core takes."""
