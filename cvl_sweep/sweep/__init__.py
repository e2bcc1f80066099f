"""Search, scheduling, the feature cache and resuming."""
