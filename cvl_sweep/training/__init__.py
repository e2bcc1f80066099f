"""One trial: batches, epochs, evaluation and checkpoints."""
