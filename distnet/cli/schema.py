"""``distnet schema``."""

from distnet.cli.output import show_json


def schema() -> None:
    """Print a JSON Schema, with which editors complete configs.

    Try: distnet schema > distnet.schema.json
    """
    from distnet.config.schema import config_schema

    show_json(config_schema())
