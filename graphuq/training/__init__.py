"""Epochs and checkpoints, on the whole graph or in mini-batches."""
