"""The training samples, from which a compiled step takes its own batch."""

from __future__ import annotations

import functools

import numpy as np

from distnet import functions as F
from distnet.core.context import context
from distnet.core.placement import Placement
from distnet.core.sample_axis import mark_as_data
from distnet.core.tensor import Tensor
from distnet.core.variable import Variable
from distnet.data.augment import Batch, augment, drawing
from distnet.data.loader import Fill, Resident, Stream, parts_of, whole_samples
from distnet.data.patches import RandomCorners, check_fit, read_patch
from distnet.data.samples import BadSample
from distnet.graph.dtypes import DType
from distnet.graph.node import Array, Scope, scoped
from distnet.tasks.ignoring import by_class_number, padding_label
from distnet.tasks.targets import normalized
from distnet.training.experiment import Experiment


class TrainingBatches:
    """The augmented batch of any step. It is the same whether samples are resident or streamed."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._parts = parts_of(experiment.dataset.train)
        self._sampler = experiment.sampler
        self._order = Variable.zeros((self._sampler.samples,), DType.int32)
        self._epoch: int | None = None
        description = experiment.dataset.description
        loss = by_class_number(experiment.config.loss, description)
        self._padding_label = padding_label(loss, description)
        pieces = experiment.micro_batches
        self._share = slice(pieces[0].first, pieces[-1].first + pieces[-1].count)
        self.fault: BadSample | None = None
        """What is wrong with the batch after the latest. All ranks have then been asked to stop."""

        self._supply: Resident | Stream
        if experiment.is_resident:
            self._supply = Resident(experiment.device, self._parts)
        else:
            count = self._share.stop - self._share.start
            self._supply = Stream(
                experiment.device, self._parts, description, count, self._fills, experiment.readers
            )
        self.device_bytes = self._supply.nbytes

    @property
    def waited_seconds(self) -> float:
        """How long the device has waited for samples."""
        return self._supply.waited_seconds if isinstance(self._supply, Stream) else 0.0

    def load(self, first_step: int = 0) -> None:
        """Read what the first step needs. All ranks call this together, and are refused alike."""
        ranks = self._experiment.ranks
        if isinstance(self._supply, Resident):
            self._supply.load(self._experiment.readers, ranks)
            return
        with ranks.agreed():
            if fault := self._supply.fault_in(first_step):
                raise fault

    def ready_for(self, step: int) -> None:
        """Send the device what it lacks for ``step``."""
        epoch = step // self._sampler.steps_per_epoch
        if epoch != self._epoch:
            self._epoch = epoch
            self._order.storage.write(self._sampler.order(epoch))
        if isinstance(self._supply, Stream):
            # A fault that is known a step ahead leaves all ranks the time to save and stop.
            has_next = step + 1 < self._experiment.total_steps
            if fault := self._supply.deliver(step, look_ahead=has_next):
                self.fault = fault
                self._experiment.ranks.ask("stop")

    def take(self, step: Tensor, placement: Placement) -> Batch:
        """The samples of ``placement``, moved on by the context's offset."""
        experiment, steps_per_epoch = self._experiment, self._sampler.steps_per_epoch
        description = experiment.dataset.description
        with scoped(Scope("data")):
            first = step % steps_per_epoch * placement.batch_size + placement.first
            places = F.arange(placement.count) + (placement.first - self._share.start)
            if (offset := context().offset) is not None:
                first, places = first + offset, places + offset
            rows = self._order[first + F.arange(placement.count)]
            inputs, labels = self._supply.take(rows if experiment.is_resident else places)
            steps = [augmentation.build for augmentation in experiment.config.data.augment]
            with drawing(rows, step // steps_per_epoch):
                batch = augment(Batch(normalized(inputs, description), labels), steps, description)
        mark_as_data(batch.inputs.node)
        return batch

    def _fills(self, step: int) -> list[Fill]:
        numbers = self._sampler.indices(step)[self._share].tolist()
        if not self._experiment.dataset.description.patch:
            return whole_samples(self._parts, numbers, self._experiment.readers)
        epoch = step // self._sampler.steps_per_epoch
        read = functools.partial(self._read_patch, self._corners, epoch)
        return [Fill(place, functools.partial(read, x)) for place, x in enumerate(numbers)]

    @functools.cached_property
    def _corners(self) -> RandomCorners:
        description = self._experiment.dataset.description
        masks = self._parts[1] if description.target == "mask" else None
        foreground = self._experiment.config.data.feeding.foreground
        return RandomCorners(masks, description.patch, foreground, self._padding_label)

    def _read_patch(
        self, corners: RandomCorners, epoch: int, number: int, inputs_out: Array, labels_out: Array
    ) -> None:
        """An epoch has several patches of each sample, whose numbers are `len` apart."""
        (inputs, labels), description = self._parts, self._experiment.dataset.description
        row = number % len(inputs)
        random = np.random.default_rng([self._sampler.seed, epoch, number, 1])
        corner = corners.draw(row, inputs.shape_of(row)[:-1], random)
        read_patch(inputs, row, corner, inputs_out, description.mean)
        if description.target == "mask":
            check_fit(inputs, labels, row)
            read_patch(labels, row, corner, labels_out, self._padding_label)
        else:
            labels_out[...] = labels.read(row)
