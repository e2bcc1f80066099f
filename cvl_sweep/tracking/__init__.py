"""Mirrors the journal of a sweep to MLflow, where it can be browsed."""
