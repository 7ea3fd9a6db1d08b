"""The files that distnet writes, as a line for each key, from tiny runs on each kind of target."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
from safetensors import safe_open

import distnet as dn
from distnet.tools.packing import pack

SAMPLES = 16
LABELS = {
    "class": np.arange(SAMPLES) % 2,
    "multilabel": np.arange(2 * SAMPLES).reshape(SAMPLES, 2) % 3 % 2,
    "number": np.linspace(0, 1, SAMPLES),
    "mask": np.arange(16 * SAMPLES).reshape(SAMPLES, 4, 4) % 2,
}
# What lies under these keys follows from the config, the data or the device.
OPAQUE = {"config", "model", "recipe"}
KINDS = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def stored_lines():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for target in LABELS:
            yield from (f"file {line}" for line in _lines_of_run(_train(folder, target)))
        pack(str(folder / "class.npz"), folder / "packed.h5", ["channels=last"])
        yield from (f"file packed.h5 {line}" for line in _members(folder / "packed.h5"))


def _train(folder, target):
    path = folder / f"{target}.npz"
    inputs = np.random.default_rng(0).integers(0, 256, (SAMPLES, 4, 4, 1), np.uint8)
    np.savez(path, x=inputs, y=LABELS[target])
    config = {
        "model": {"name": "unet", "widths": [2]} if target == "mask" else "mlp",
        "data": {"path": str(path), "target": target, "val": 0.5, "channels": "last"},
        "train": {"steps": 1, "batch_size": 4},
        "device": "cpu",
        "out": str(folder / target),
    }
    return dn.train(config).out


def _lines_of_run(run):
    files = [str(path.relative_to(run)) for path in run.rglob("*") if path.is_file()]
    yield from (name for name in files if not name.startswith("."))
    for line in (run / "metrics.jsonl").read_text().splitlines():
        yield from _keys("metrics.jsonl ", json.loads(line))
    for name in ("summary.json", "evaluation.json"):
        yield from _keys(f"{name} ", json.loads((run / name).read_text()))
    with safe_open(run / "model.safetensors", "numpy") as file:
        metadata = {key: json.loads(text) for key, text in file.metadata().items()}
    yield from _keys("model.safetensors ", metadata)
    if run.name == "class":
        [checkpoint] = run.glob("checkpoints/*.h5")
        yield from (f"checkpoint {line}" for line in _members(checkpoint))
        with h5py.File(checkpoint) as file:
            yield from _keys("checkpoint details.", json.loads(file.attrs["details"]))


def _keys(prefix, values):
    for key, value in values.items():
        if value is not None:
            yield f"{prefix}{key}: {KINDS[type(value)]}"
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict) and key not in OPAQUE:
                yield from _keys(f"{prefix}{key}.", inner)


def _members(path):
    names = []
    with h5py.File(path) as file:
        file.visit(names.append)
        return [*names, *(f"attribute {name}" for name in file.attrs)]
