"""Where a run's files are kept: in a locked folder, or on a remote that a local copy mirrors."""
