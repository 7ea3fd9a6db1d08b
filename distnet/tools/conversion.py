"""Writing a model, or a solver, in another format."""

from pathlib import Path

from distnet.atomic import write_atomically
from distnet.checkpoint.loading import Saved, open_model
from distnet.errors import Refused
from distnet.formats import networks
from distnet.formats.weights import write_weights
from distnet.graph.node import ShapeError
from distnet.runs.inputs import inputs_of_model
from distnet.runs.storage.outputs import check_output
from distnet.urls import FILE_URL, is_url

MODEL_SUFFIXES = (".onnx", ".safetensors")
CONFIG_SUFFIXES = (".yaml", ".yml")


def convert(
    source: str,
    target: str,
    *,
    best: bool = False,
    factory: str | None = None,
    pytorch: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """Write ``source`` in the format of ``target``'s extension, and give notes for the user."""
    if is_url(target):
        raise Refused(f"{target} is a URL. Convert to a local file, and copy that there.")
    out = Path(target).expanduser()
    suffix = out.suffix.lower()
    if suffix not in (*MODEL_SUFFIXES, *CONFIG_SUFFIXES):
        raise Refused(
            f"Cannot write {out}: a model becomes {' or '.join(MODEL_SUFFIXES)}, and a Caffe "
            "solver .yaml. For PyTorch, write .safetensors with --pytorch."
        )
    if pytorch and suffix != ".safetensors":
        raise Refused(f"--pytorch is a layout of .safetensors files, and {out} is not one.")
    local = Path(source.removeprefix(FILE_URL)).expanduser()
    check_output(out, inputs_of_model(source, factory), overwrite=overwrite)
    if not out.parent.is_dir():
        raise Refused(f"Cannot write {out}: the folder {out.parent} does not exist.")
    try:
        if suffix in CONFIG_SUFFIXES:
            return _write_config(local, out)
        return _write_model(open_model(source, best=best, factory=factory), out, pytorch)
    except ShapeError as error:
        raise Refused(f"{source}: {error}") from error
    except OSError as error:
        raise Refused(f"Cannot convert {source} to {out}: {error.strerror or error}.") from error


def _write_config(solver: Path, out: Path) -> list[str]:
    if solver.suffix.lower() != ".prototxt":
        raise Refused(f"Only a Caffe solver's .prototxt becomes a config, and {solver} is not one.")
    from distnet.formats import caffe

    write_atomically(out, caffe.solver_config(solver, out.parent).encode())
    return []


def _write_model(saved: Saved, out: Path, pytorch: bool) -> list[str]:
    is_sized = bool(saved.shape) and all(saved.shape)
    if out.suffix.lower() == ".onnx":
        from distnet.formats import onnx

        if not is_sized:
            raise Refused(f"{saved.name} leaves the size of its input free, and export needs it.")
        if saved.task:
            raise Refused(
                f"{saved.name} was trained for a task of your own, so its inputs are not known. "
                "Export the part that you need with distnet.formats.onnx.export, or write "
                ".safetensors."
            )
        onnx.export(saved.model, saved.shape, saved.description, out)
        return []
    stored = {"model": saved.section, "model_shape": saved.shape, **saved.description.as_json()}
    stored["model_fingerprint"] = saved.fingerprint
    stored |= {"task": saved.task} if saved.task else {}
    shape = saved.shape if is_sized else None
    notes = write_weights(saved.model, out, shape, stored, pytorch=pytorch)
    if saved.section and networks.is_network(saved.section["name"]):
        notes.append(f"{out} holds the weights. The layers are still in {saved.section['name']}.")
    return notes
