"""What a sweep has found, and where it is stored."""
