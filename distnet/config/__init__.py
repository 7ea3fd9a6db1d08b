"""A run's settings: read from YAML, overridden, validated and written back."""

from distnet.config.components import Component
from distnet.config.data_section import Data
from distnet.config.loading import load_config
from distnet.config.sections import Config

__all__ = ["Component", "Config", "Data", "load_config"]
