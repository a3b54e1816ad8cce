"""From users' tables and labels to checked integer codes."""
