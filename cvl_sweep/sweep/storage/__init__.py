"""The state of a sweep, its journal, its files, and resuming from them."""
