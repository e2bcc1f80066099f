"""Experiment sweeps for Counterfactual Vision and Language Learning."""

__version__ = "0.1.0"
