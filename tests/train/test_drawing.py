"""The picture of a network has its layers and branches, and nothing in it lies on a box."""

import itertools
import re
from xml.etree import ElementTree

import pytest

import distnet as dn
from distnet import functions as F
from distnet import models, nn
from distnet.tools.drawing import draw, draw_model
from distnet.tools.drawing.layout import lay_out
from distnet.tools.drawing.network import boxes_of

IMAGE = 32, 32, 3


class Branching(nn.Module):
    def __init__(self):
        self.short = nn.Conv2d(3, 4, 1)
        self.long = nn.Sequential(nn.Conv2d(3, 2, 1), nn.Dropout(0.0), nn.Conv2d(2, 5, 1))
        self.unused = nn.Conv2d(3, 1, 1)
        self.pool = nn.MaxPool(2)

    def __call__(self, x):
        self.unused(x)
        joined = F.concatenate([self.short(x), self.long(x), x], axis=-1)
        left, right = F.split(self.pool(self.pool(joined)), [6, 6], axis=-1)
        return (F.gelu(left) * right).mean(axis=(1, 2))


def texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def test_each_call_that_leads_to_the_output_is_a_box_with_its_sources():
    boxes = boxes_of(Branching(), (8, 8, 3))
    found = [(x.name or x.kind, x.shape, x.parameters, *map(boxes.index, x.sources)) for x in boxes]
    assert found == [
        ("input", (8, 8, 3), 0),
        ("short", (8, 8, 4), 16, 0),
        ("long.0", (8, 8, 2), 8, 0),
        ("long.2", (8, 8, 5), 15, 2),
        ("concatenate", (8, 8, 12), 0, 1, 3, 0),
        ("pool", (4, 4, 12), 0, 4),
        ("pool", (2, 2, 12), 0, 5),
        ("split", (2, 2, 6), 0, 6),
        ("gelu", (2, 2, 6), 0, 7),
        ("multiply", (2, 2, 6), 0, 8, 7),
        ("mean", (6,), 0, 9),
    ]


@pytest.mark.parametrize("name", ["airbench", "convnet", "lenet", "mlp", "resnet9"])
def test_every_layer_is_drawn_though_reshapes_between_layers_merge(name):
    model = models.MODELS[name](IMAGE, 10)
    layers = {key: part for key, part in model.modules().items() if len(part.modules()) == 1}
    idle = {key for key, part in layers.items() if isinstance(part, nn.Dropout) and not part.rate}
    assert {box.name for box in boxes_of(model, IMAGE)} - {""} == set(layers) - idle


def test_a_unet_joins_each_level_of_the_way_down_to_the_way_up():
    boxes = boxes_of(models.unet((8, 8, 8, 1), 2, widths=(2, 4, 8)), (8, 8, 8, 1))
    joins = [[source.name for source in box.sources] for box in boxes if len(box.sources) > 1]
    assert joins == [["down.1.5", "up.0.up"], ["down.0.5", "up.1.up"]]


def corners(path):
    """The points that an arrow's path goes through."""
    x = y = 0
    for command, text in re.findall(r"([MVHq])([^MVHq]+)", path):
        numbers = [int(number) for number in re.split("[ ,]", text)]
        match command:
            case "M":
                x, y = numbers
            case "V":
                [y] = numbers
            case "H":
                [x] = numbers
            case "q":
                x, y = x + numbers[2], y + numbers[3]
        yield x, y


def overlap(one, other):
    """Whether two rectangles, each given by opposite corners, share more than an edge."""
    along = zip(zip(*one, strict=True), zip(*other, strict=True), strict=True)
    return all(min(a) < max(b) and min(b) < max(a) for a, b in along)


@pytest.mark.parametrize("name", ["resnet20", "unet", "vit", "mobilenet_v2", "branching"])
def test_arrows_join_their_boxes_and_cross_none(name):
    model = Branching() if name == "branching" else getattr(models, name)(IMAGE, 10)
    picture = lay_out(boxes_of(model, IMAGE), name)
    width = picture.box_width
    areas = {box: ((x, y), (x + width, y + height)) for box, x, y, height, _ in picture.boxes}
    assert not any(itertools.starmap(overlap, itertools.combinations(areas.values(), 2)))
    assert all(x < picture.width and y < picture.height for _, (x, y) in areas.values())

    arrows = [list(corners(arrow)) for arrow in picture.arrows]
    tops = {box: (x + width // 2, y) for box, ((x, y), _) in areas.items()}
    bottoms = {box: (tops[box][0], y) for box, (_, (_, y)) in areas.items()}
    wanted = [(bottoms[source], tops[box]) for box in areas for source in box.sources]
    assert sorted((arrow[0], arrow[-1]) for arrow in arrows) == sorted(wanted)
    pieces = [piece for arrow in arrows for piece in itertools.pairwise(arrow)]
    assert min(x for arrow in arrows for x, _ in arrow) > 0
    assert not any(overlap(piece, area) for piece in pieces for area in areas.values())


def test_names_stay_text(tmp_path):
    class Named(nn.Module):
        def __init__(self):
            self.parts = {"</text><script>&\x07": nn.Linear(3, 2)}

        def __call__(self, x):
            return next(iter(self.parts.values()))(x)

    draw_model(Named(), (3,), tmp_path / "net.svg", "<a>")
    assert {"<a>: 8 parameters", "parts.</text><script>&\ufffd"} < set(texts(tmp_path / "net.svg"))


def test_the_command_draws_a_config_with_its_overrides(run_ranks, tmp_path):
    overrides = "model=lenet", "data={name: synthetic, shape: [28, 28, 1], classes: 7}"
    result = run_ranks(1, "-m", "distnet", "draw", "digits.yaml", "net.svg", *overrides)
    assert result.stdout == "net.svg\n"
    found = texts(tmp_path / "net.svg")
    assert found[0].startswith("lenet: ")
    assert (found[1:3], found[-4:-2]) == (["input", "28×28×1"], ["Linear", "7"])


def test_a_config_given_in_the_place_of_the_picture_is_not_overwritten(tmp_path):
    (config := tmp_path / "job.yaml").write_text("model: mlp")
    with pytest.raises(dn.Refused, match=r"should end in \.svg"):
        draw("digits.yaml", config)
    assert config.read_text() == "model: mlp"
