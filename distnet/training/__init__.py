"""From a config to a trained model: the trainer, its step and what watches it."""
