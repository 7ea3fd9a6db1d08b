"""Applying a trained model: its scores on labelled data, and its predictions for new files."""
