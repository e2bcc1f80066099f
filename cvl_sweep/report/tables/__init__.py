"""The report's tables, and their export formats."""
