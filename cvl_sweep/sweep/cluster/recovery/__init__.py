"""Detecting failed workers and drivers, and recovering from them."""
