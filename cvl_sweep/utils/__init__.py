"""Files, locks, hardware and progress reporting."""
