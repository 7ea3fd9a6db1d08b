"""Trains each case in turn, and dies in the first that has not yet got to its third step."""

import os
import signal
import sys
from pathlib import Path

from parity import CASES, train

for name in CASES:
    mark = Path(f"{name}.killed")

    def die_once(line, mark=mark):
        if line["step"] == 3 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    train(name, name, *sys.argv[1:], callbacks=[die_once])
