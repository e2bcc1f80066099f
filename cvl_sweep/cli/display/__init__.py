"""Terminal output that the commands share."""
