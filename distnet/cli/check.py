"""``distnet check``."""

from distnet.cli.arguments import AsJson, ConfigName, Overrides
from distnet.cli.ending import ranks
from distnet.cli.output import show_report


def check(config: ConfigName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Validate a config without training.

    Checks the settings, the data and the shapes, and prints layers, parameters, FLOPs and memory.
    """
    with ranks():
        from distnet.tools.inspection import check as check_config

        report = check_config(config, overrides or ())
    show_report(report, as_json)
