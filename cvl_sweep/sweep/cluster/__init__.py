"""Ray: the session, workers, the feature cache and placement."""
