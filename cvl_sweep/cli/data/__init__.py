"""The `data` commands."""
