"""Answer text, accuracy, vocabularies and splits."""
