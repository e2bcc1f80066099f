"""Error analysis: which test questions each model answers correctly."""
