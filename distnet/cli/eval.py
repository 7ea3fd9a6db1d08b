"""``distnet eval``."""

from distnet.cli.arguments import AsJson, Best, Factory, Overrides, SavedModel
from distnet.cli.ending import ranks
from distnet.cli.output import show_report
from distnet.errors import Refused


def evaluate(
    run: SavedModel,
    overrides: Overrides = None,
    best: Best = False,
    factory: Factory = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained model.

    It gives scores overall and for each class, and a confusion matrix. It takes the run's
    validation samples, or with data.path=PATH all the samples there.
    """
    if overrides and not any("=" in word for word in overrides):
        raise Refused(
            f"{overrides[0]} is not a key=value setting. To score the samples in a file or a "
            "folder, write data.path=PATH."
        )
    with ranks():
        from distnet.inference.scoring import assess

        report = assess(run, overrides or (), best=best, factory=factory)
    show_report(report, as_json)
