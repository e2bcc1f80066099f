"""The sentences and commands that the terminal and the page share."""
