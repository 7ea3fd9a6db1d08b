"""A run's folder: its files, logs and status, on this host or elsewhere."""
