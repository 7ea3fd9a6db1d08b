"""``distnet eval``."""

from distnet.cli.arguments import AsJson, Best, Factory, Overrides, SavedModel
from distnet.cli.ending import ranks
from distnet.cli.output import show_report


def evaluate(
    run: SavedModel,
    overrides: Overrides = None,
    best: Best = False,
    factory: Factory = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained model: overall, for each class, and as a confusion matrix.

    It takes the run's validation samples, or with data.path=PATH all the samples there.
    """
    with ranks():
        from distnet.train.applying.scoring import assess

        report = assess(run, overrides or (), best=best, factory=factory)
    show_report(report, as_json)
