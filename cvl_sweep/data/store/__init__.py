"""The dataset store: writing, opening, staging and describing it."""
