"""Samples that are a file each: images and NIfTI volumes."""
