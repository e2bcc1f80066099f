"""Public datasets, from their publishers to a store."""
