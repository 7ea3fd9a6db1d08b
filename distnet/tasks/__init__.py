"""Tasks, which say how a batch becomes a loss, metrics and predictions."""

from distnet.data.description import Description
from distnet.tasks.classification import Classification
from distnet.tasks.multilabel import Multilabel
from distnet.tasks.regression import Regression
from distnet.tasks.segmentation import Segmentation
from distnet.tasks.supervised import Supervised

TASKS: dict[str, type[Supervised]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "regression": Regression,
    "segmentation": Segmentation,
}
"""The tasks that a config can name."""


def task_type(description: Description) -> type[Supervised]:
    """The built-in task that the labels of some data call for."""
    return task_for_target(description.target)


def task_for_target(target: str) -> type[Supervised]:
    """The built-in task that learns the labels of this ``data.target``."""
    return next(task for task in TASKS.values() if task.target == target)
