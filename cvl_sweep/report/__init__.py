"""What a sweep's stored results mean."""
