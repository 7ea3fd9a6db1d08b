"""Experiment trackers, which show the metrics of a run: TensorBoard, W&B and MLflow."""
