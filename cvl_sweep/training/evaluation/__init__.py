"""A model's metrics on held-out questions."""
