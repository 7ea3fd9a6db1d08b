"""Tasks, which say how a batch becomes a loss, metrics and predictions."""
