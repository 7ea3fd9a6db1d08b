"""An exponential moving average of the weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from distnet import functions as F
from distnet.tensor.trace import Trace, active_trace
from distnet.tensor.variable import Variable, assigned


class MovingAverage:
    """``a = decay * a + (1 - decay) * p`` after each update. The first update sets ``a = p``."""

    def __init__(self, parameters: Mapping[str, Variable], decay: float) -> None:
        self._parameters = parameters
        self._decay = decay
        self._count = Variable(0)
        self._averages = {name: Variable.zeros(x.shape, x.dtype) for name, x in parameters.items()}

    def variables(self) -> dict[str, Variable]:
        """All that a checkpoint needs to hold of this average."""
        named = {f"average.{name}": average for name, average in self._averages.items()}
        return {"averaged": self._count, **named}

    def weights(self) -> dict[str, Variable]:
        """Each parameter's average, or before the first update the parameter itself."""
        return dict(self._averages if int(self._count) else self._parameters)

    def follow(self, trace: Trace) -> None:
        """Take in the values that the parameters will have when the step of ``trace`` ends."""
        share = F.where(self._count > 0, 1 - self._decay, 1.0)
        for name, parameter in self._parameters.items():
            average = self._averages[name]
            average.assign(average + share * (assigned(parameter, trace) - average))
        self._count.assign(self._count + 1)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, the parameters read as their averages."""
        with self._by_value() if active_trace.get() is None else self._by_node():
            yield

    @contextmanager
    def _by_value(self) -> Iterator[None]:
        """Changes what is in memory, which reaches functions that are already compiled."""
        own = {name: parameter.numpy() for name, parameter in self._parameters.items()}
        try:
            for name, average in self.weights().items():
                self._parameters[name].assign(average)
            yield
        finally:
            for name, value in own.items():
                self._parameters[name].assign(value)

    @contextmanager
    def _by_node(self) -> Iterator[None]:
        """Changes what the function being traced reads, which copies nothing."""
        own = {name: parameter.node for name, parameter in self._parameters.items()}
        try:
            for name, parameter in self._parameters.items():
                parameter.node = F.where(self._count > 0, self._averages[name], parameter).node
            yield
        finally:
            for name, node in own.items():
                self._parameters[name].node = node
