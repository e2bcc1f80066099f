"""Reads a YAML file into a validated spec, and writes a spec back."""
