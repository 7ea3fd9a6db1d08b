"""Passes each line of metrics to the run's folder, to TensorBoard and to the caller's callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from distnet import comm
from distnet.runs.folder import Line, RunFolder

Callback = Callable[[Line], object]


class Callbacks:
    """Only rank 0 tells them anything."""

    def __init__(self, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
        self._folder = folder
        self._callbacks = list(callbacks) if folder.rank == 0 else []
        self._closing = ExitStack()

    def check_tensorboard(self) -> None:
        """Raise `Refused` if its library is missing. Unlike adding it, this writes nothing."""
        if self._folder.rank == 0:
            from distnet.runs.tensorboard import tensorboard_library

            tensorboard_library()

    def add_tensorboard(self, first_step: int) -> None:
        if self._folder.rank == 0:
            from distnet.runs.tensorboard import TensorBoard

            board = TensorBoard(self._folder.tensorboard_path, first_step)
            self._callbacks.append(board)
            self._closing.callback(board.close)

    def __call__(self, line: Line) -> None:
        self._folder.append_metrics(line)
        for callback in self._callbacks:
            with comm.busy("running a callback"):
                callback(dict(line))

    def close(self) -> None:
        self._closing.close()
