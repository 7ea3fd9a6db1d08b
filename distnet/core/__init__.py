"""Tensors, and the tracing that turns functions of them into gradients and compiled plans."""
