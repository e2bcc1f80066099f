"""MLflow's web UI, served on loopback behind a token."""
