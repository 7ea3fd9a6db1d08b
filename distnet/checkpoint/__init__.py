"""Saving the state of a run, and taking it up again."""
