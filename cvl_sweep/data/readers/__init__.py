"""Readers that turn users' files into questions and features, one module for each layout."""
