"""Data sets written in Python, whose samples reach a task as they are."""

from distnet.data.python.module import PythonData

__all__ = ["PythonData"]
