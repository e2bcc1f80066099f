"""From users' files to one dataset store."""
