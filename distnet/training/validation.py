"""The evaluation that a run repeats while it trains."""

from __future__ import annotations

from distnet.core.tensor import Tensor
from distnet.tasks.outputs import Predictor
from distnet.tasks.scoring import Evaluation
from distnet.training.experiment import Experiment


def evaluation_in_training(experiment: Experiment) -> Evaluation:
    """It takes the weights' moving averages, if the optimizer keeps them.

    Batches of the size that this rank trains on need no more memory, and their convolutions'
    algorithms are already chosen.
    """
    config, dataset = experiment.config, experiment.dataset

    def averaged_model(inputs: Tensor) -> Tensor:
        with experiment.optimizer.averaged():
            return experiment.model(inputs)

    predictor = Predictor(
        model=averaged_model,
        shape=experiment.shape,
        description=dataset.description,
        device=experiment.device,
        precision=experiment.precision,
        batch_size=experiment.micro_batches[0].count,
        readers=experiment.readers,
        tta=config.train.tta,
    )
    with experiment.active():
        ranks, is_resident = experiment.ranks, experiment.is_resident
        return Evaluation(predictor, dataset.val, config.loss, ranks, is_resident)
