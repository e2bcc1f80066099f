"""Which settings to try and which trials to stop: Optuna's samplers and pruners."""
