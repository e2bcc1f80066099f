"""Statistics of a sweep's stored results."""
