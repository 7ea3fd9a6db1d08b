"""A picture of a network, as SVG."""

import re
from collections.abc import Iterable
from pathlib import Path

from distnet import comm
from distnet.config.loading import Source
from distnet.errors import Refused
from distnet.graph.dtypes import DType
from distnet.graph.node import Shape
from distnet.nn import Module
from distnet.runs.inputs import inputs_of_config
from distnet.runs.storage.outputs import check_output, head_of
from distnet.text import counted
from distnet.tools.drawing.layout import lay_out
from distnet.tools.drawing.network import boxes_of
from distnet.tools.pages import check_destination, write_page
from distnet.training.experiment import prepare

# Every picture starts like this. An editor that saves one writes its own start.
START = re.compile(
    rb'<svg xmlns="[^"]+" width=[^>]+ fill="#1c2430">\n  <title>.* parameters?</title>'
)


def draw(
    config: Source, out: Path, overrides: Iterable[str] = (), *, overwrite: bool = False
) -> None:
    """Write the picture of a config's model to ``out``, or raise `Refused` as training would."""
    with comm.job() as ranks:
        with ranks.agreed():
            check_destination(out, ".svg")
        experiment = prepare(config, overrides)
        assert experiment.config.model is not None
        name = Path(experiment.config.model.name).name
        with ranks.agreed(), experiment.active():
            if ranks.rank == 0:
                inputs = inputs_of_config(experiment.config)
                check_output(out, inputs, is_own=_is_drawing, overwrite=overwrite)
                if experiment.config.has_own_task:
                    raise Refused(
                        "distnet draw follows one input through a model, which a task of your own "
                        "may call in any way. distnet check lists its layers."
                    )
                dtype = DType.int32 if experiment.data.description.is_text else DType.float32
                draw_model(experiment.model, experiment.data.shape, out, name, dtype)


def draw_model(
    model: Module, shape: Shape, out: Path, name: str, dtype: DType = DType.float32
) -> None:
    """Write the picture of ``model`` on samples of ``shape`` and ``dtype``."""
    parameters = sum(parameter.size for parameter in model.all_parameters().values())
    title = f"{name}: {counted(parameters, 'parameter')}"
    picture = lay_out(boxes_of(model, shape, dtype), title)
    write_page(out, Path(__file__).with_name("picture.svg"), picture=picture, title=title)


def _is_drawing(path: Path) -> bool:
    return START.match(head_of(path)) is not None
