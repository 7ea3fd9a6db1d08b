"""A folder of checkpoints: finding the newest sound one, adding one, and removing old ones."""

import re
from collections.abc import Callable, Container
from pathlib import Path

from distnet import atomic
from distnet.formats.checkpoint import (
    Checkpoint,
    Damaged,
    encode,
    read_checkpoint,
    verified_content,
)
from distnet.runs.logs import logger
from distnet.runs.storage.renaming import keep_damaged

NAME = re.compile(r"step-(\d{8,})\.h5")


class Store:
    """The checkpoints in ``folder``. A damaged one is never removed or written over.

    If the folder is a copy of the remote ``name``, then ``send`` brings that up to date.
    """

    def __init__(
        self, folder: Path, name: str | None = None, send: Callable[[], None] = lambda: None
    ) -> None:
        self.folder = folder
        self.name = name or str(folder)
        self.send = send
        self.damaged: dict[int, str] = {}
        """A report on each damaged checkpoint that has been met, by its step."""
        self._peeked: Checkpoint | None = None

    def path_of(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.h5"

    def name_of(self, step: int) -> str:
        """A checkpoint as the user knows it."""
        return f"{self.name}/{self.path_of(step).name}"

    def steps(self) -> list[int]:
        """The steps that have a checkpoint which is not known to be damaged, newest first."""
        names = (NAME.fullmatch(path.name) for path in self.folder.glob("step-*.h5"))
        return sorted({int(name[1]) for name in names if name} - set(self.damaged), reverse=True)

    def peek(self) -> Checkpoint | None:
        """As `newest`, whose next call gives the same checkpoint without reading it again."""
        self._peeked = self.newest()
        return self._peeked

    def newest(self) -> Checkpoint | None:
        """The newest sound checkpoint. Those that it passes over are added to ``damaged``."""
        peeked, self._peeked = self._peeked, None
        if peeked:
            return peeked
        for step in self.steps():
            try:
                return read_checkpoint(self.path_of(step))
            except Damaged as damage:
                self._note(step, damage)
        return None

    def write(self, checkpoint: Checkpoint) -> None:
        """Put a checkpoint on the disk, hidden until it is published."""
        self.folder.mkdir(exist_ok=True)
        atomic.write_partial(self.path_of(checkpoint.step), encode(checkpoint))

    def add(self, checkpoint: Checkpoint) -> None:
        """Write and publish a checkpoint at once, beside any that another thread is writing."""
        hidden = atomic.partial_of(self.folder / "survivor")
        hidden.write_bytes(encode(checkpoint))
        atomic.flush(hidden)
        if checkpoint.step not in self.damaged:
            hidden.replace(self.path_of(checkpoint.step))
            atomic.flush(self.folder)
            self.send()

    def discard(self, step: int) -> None:
        """Drop a checkpoint that is still hidden."""
        atomic.partial_of(self.path_of(step)).unlink(missing_ok=True)

    def publish(self, step: int) -> None:
        """Make a written checkpoint visible."""
        path = self.path_of(step)
        if path.exists() and not self._is_sound(step):
            kept = f"{self.name}/{keep_damaged(path).name}"
            logger.warning(f"The damaged checkpoint of step {step} is kept as {kept}.")
        atomic.publish(path)
        self.damaged.pop(step, None)
        self.send()

    def prune(self, newest: int, keep: int, protected: Container[int] = ()) -> None:
        """Of the checkpoints up to step ``newest``, remove the sound ones beyond ``keep``."""
        for step in [step for step in self.steps() if step <= newest][keep:]:
            if step in protected:
                continue
            if self._is_sound(step):
                self.path_of(step).unlink()
            else:
                logger.warning(self.damaged[step])
        self.send()

    def _is_sound(self, step: int) -> bool:
        try:
            verified_content(self.path_of(step))
        except Damaged as damage:
            self._note(step, damage)
            return False
        return True

    def _note(self, step: int, damage: Damaged) -> None:
        self.damaged[step] = f"{self.name_of(step)} is damaged, and is passed over: {damage}."
