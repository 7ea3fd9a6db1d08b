"""State dicts of real PyTorch modules load by name, and weights go back the same way."""

import shlex
import subprocess
import sys

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.checkpoint.pretrained import load_weights, save_weights
from distnet.formats.flattening import reorderings

torch = pytest.importorskip("torch")
files = pytest.importorskip("safetensors.torch")
tn = torch.nn


class Tokens(tn.Module):
    def forward(self, x):
        return x.flatten(2).mT


def as_tokens(x):
    return x.reshape(len(x), -1, x.shape[-1])


def channels_first(x):
    return F.flatten(x.transpose(0, 3, 1, 2))


class Residual(nn.Module):
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return x + self.inner(x)


class Branches(nn.Module):
    """A gate, two flattened maps beside other features, and bare parameters."""

    def __init__(self):
        self.conv, self.gate = nn.Conv2d(3, 4, 3), nn.Linear(4, 4)
        self.scale, self.table = dn.Parameter(ramp(1, 68)), dn.Parameter(ramp(68, 2))

    def __call__(self, x):
        maps = self.conv(x)
        gate = F.sigmoid(self.gate(maps.mean((1, 2))))
        parts = [F.flatten(maps * gate[:, None, None]), gate, F.flatten(x)]
        return (F.layer_norm(F.concatenate(parts, axis=1)) * self.scale) @ self.table


class TorchBranches(tn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gate = tn.Conv2d(3, 4, 3), tn.Linear(4, 4)
        self.scale, self.table = tn.Parameter(torch.ones(1, 68)), tn.Parameter(torch.ones(68, 2))

    def forward(self, x):
        maps = self.conv(x)
        gate = self.gate(maps.mean((2, 3))).sigmoid()
        parts = [(maps * gate[..., None, None]).flatten(1), gate, x.flatten(1)]
        return (tn.functional.layer_norm(torch.cat(parts, 1), (68,)) * self.scale) @ self.table


def ramp(*shape):
    return np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)


def varied(module):
    """Norms start with equal values, which would hide their order."""
    random = np.random.default_rng(0)
    for name, variable in module.variables().items():
        variable.assign(random.uniform(0.5 if "var" in name else -1, 1, variable.shape))
    return module


# Lengths are equal wherever they can be, so that no shape gives a wrong layout away.
PAIRS = {
    "conv and norm": lambda: (
        (6, 6, 3),
        [nn.Conv2d(3, 3, 3), nn.BatchNorm(3), nn.PReLU(3), nn.DepthwiseConv(3, 3)],
        [tn.Conv2d(3, 3, 3), tn.BatchNorm2d(3), tn.PReLU(3), tn.Conv2d(3, 3, 3, groups=3)],
    ),
    "conv1d": lambda: ((5, 3), [nn.Conv1d(3, 3, 3)], [tn.Conv1d(3, 3, 3)]),
    "conv3d": lambda: ((3, 3, 3, 2), [nn.Conv3d(2, 2, 2)], [tn.Conv3d(2, 2, 2)]),
    "deconv": lambda: (
        (3, 3, 4),
        [nn.Deconv2d(4, 4, 2, stride=2, groups=2), nn.GroupNorm(2, 4)],
        [tn.ConvTranspose2d(4, 4, 2, stride=2, groups=2), tn.GroupNorm(2, 4)],
    ),
    "flattened map": lambda: (
        (10, 8, 3),
        [nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool(2), F.flatten, nn.Dropout(), nn.Linear(16, 16)],
        [
            tn.Conv2d(3, 4, 3),
            tn.AdaptiveAvgPool2d(2),
            tn.Flatten(),
            tn.Dropout(),
            tn.Linear(16, 16),
        ],
    ),
    "flattened image": lambda: (
        (2, 4, 3),
        [nn.Flatten(), nn.Linear(24, 24), nn.Linear(24, 2)],
        [tn.Flatten(), tn.Linear(24, 24), tn.Linear(24, 2)],
    ),
    "reordered norms": lambda: (
        (4, 5, 3),
        [
            *(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.BatchNorm(24), nn.PReLU(24)),
            *(nn.LayerNorm(24), nn.RMSNorm(24), nn.Linear(24, 24), nn.BatchNorm(24)),
        ],
        [
            *(tn.Conv2d(3, 4, 3), tn.Flatten(), tn.BatchNorm1d(24), tn.PReLU(24)),
            *(tn.LayerNorm(24), tn.RMSNorm(24), tn.Linear(24, 24), tn.BatchNorm1d(24)),
        ],
    ),
    "reordered branches": lambda: ((4, 4, 3), [Branches()], [TorchBranches()]),
    "reordered rows": lambda: (
        (5,),
        [
            *(nn.Linear(5, 36), nn.BatchNorm(36), lambda x: x.reshape(-1, 3, 3, 4)),
            *(nn.GroupNorm(2, 4), lambda x: F.resize(x, (6, 6)), nn.Deconv2d(4, 2, 2)),
        ],
        [
            *(tn.Linear(5, 36), tn.BatchNorm1d(36), tn.Unflatten(1, (4, 3, 3))),
            *(tn.GroupNorm(2, 4), tn.Upsample((6, 6)), tn.ConvTranspose2d(4, 2, 2)),
        ],
    ),
    "reordered rows and columns": lambda: (
        (3, 3, 4),
        [F.flatten, nn.Linear(36, 36), lambda x: x.reshape(-1, 3, 3, 4)],
        [tn.Flatten(), tn.Linear(36, 36), tn.Unflatten(1, (4, 3, 3))],
    ),
    "unflattened channels first": lambda: (
        (5,),
        [nn.Linear(5, 27), lambda x: F.moveaxis(x.reshape(-1, 3, 3, 3), 1, -1), nn.Conv2d(3, 2, 2)],
        [tn.Linear(5, 27), tn.Unflatten(1, (3, 3, 3)), tn.Conv2d(3, 2, 2)],
    ),
    "flattened channels first": lambda: (
        (4, 4, 3),
        [nn.Conv2d(3, 4, 3), channels_first, nn.Linear(16, 2)],
        [tn.Conv2d(3, 4, 3), tn.Flatten(), tn.Linear(16, 2)],
    ),
    "flattened tokens": lambda: (
        (4, 4, 3),
        [nn.Conv2d(3, 4, 3), as_tokens, nn.Linear(4, 4), F.flatten, nn.Linear(16, 2)],
        [tn.Conv2d(3, 4, 3), Tokens(), tn.Linear(4, 4), tn.Flatten(), tn.Linear(16, 2)],
    ),
}


def outputs_agree(ours, theirs, shape):
    x = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    expected = theirs.eval()(torch.tensor(x).movedim(-1, 1)).movedim(1, -1).detach().numpy()
    with dn.using(training=False):
        np.testing.assert_allclose(ours(dn.tensor(x)).numpy(), expected, atol=2e-5, rtol=1e-5)


def scrambled(module):
    torch.manual_seed(0)
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            value.uniform_(0.5 if "var" in name else -1, 1)
    return module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize("pair", PAIRS)
def test_a_state_dict_gives_pytorchs_outputs(pair, path):
    shape, ours, theirs = PAIRS[pair]()
    ours, theirs = nn.Sequential(*ours), scrambled(tn.Sequential(*theirs))
    files.save_file(theirs.state_dict(), path)
    notes = load_weights(ours, path, shape=shape).notes
    outputs_agree(ours, theirs, shape)
    assert len(notes) == pair.startswith(("flattened map", "flattened image", "reordered"))


@pytest.mark.parametrize("pair", PAIRS)
def test_weights_written_for_pytorch_give_the_same_outputs_there(pair, path):
    shape, ours, theirs = PAIRS[pair]()
    ours, theirs = varied(nn.Sequential(*ours)), tn.Sequential(*theirs)
    save_weights(ours, path, pytorch=True, shape=shape)
    state_dict = files.load_file(path)
    assert state_dict.keys() == theirs.state_dict().keys()
    theirs.load_state_dict(state_dict)
    outputs_agree(ours, theirs, shape)


@pytest.mark.parametrize("pytorch", [False, True])
def test_a_file_of_ours_says_which_layout_it_has(pytorch, path):
    first, second = nn.Conv2d(3, 3, 3), nn.Conv2d(3, 3, 3)
    save_weights(first, path, pytorch=pytorch)
    load_weights(second, path)
    np.testing.assert_array_equal(second.weight.numpy(), first.weight.numpy())


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "module._orig_mod."])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_wrappers_and_other_precisions_are_taken(prefix, dtype, path):
    theirs = scrambled(tn.Sequential(tn.Conv2d(3, 3, 3), tn.BatchNorm2d(3)))
    theirs.to(getattr(torch, dtype))
    files.save_file(theirs.state_dict(prefix=prefix), path)
    ours = nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm(3))
    load_weights(ours, path)
    outputs_agree(ours, theirs.float(), (4, 4, 3))


def test_a_part_that_is_called_module_keeps_its_name(path):
    ours, theirs = nn.Module(), tn.ModuleDict({"module": tn.Linear(2, 2)})
    ours.module = nn.Linear(2, 2)
    files.save_file(theirs.state_dict(), path)
    load_weights(ours, path)
    outputs_agree(ours.module, theirs["module"], (2,))


def test_tied_weights_load_by_either_name_and_are_written_under_both(path):
    ours = nn.Sequential(nn.Embedding(4, 4), nn.LayerNorm(4), nn.Linear(4, 4))
    theirs = scrambled(tn.Sequential(tn.Embedding(4, 4), tn.LayerNorm(4), tn.Linear(4, 4)))
    ours[2].weight, theirs[2].weight = ours[0].weight, theirs[0].weight
    files.save_file({k: v for k, v in theirs.state_dict().items() if k != "0.weight"}, path)
    load_weights(ours, path)
    tokens = np.array([[0, 3, 1]], np.int32)
    expected = theirs(torch.tensor(tokens)).detach().numpy()
    np.testing.assert_allclose(ours(dn.tensor(tokens)).numpy(), expected, atol=1e-5)

    save_weights(ours, path, pytorch=True)
    written = files.load_file(path)
    assert written.keys() == theirs.state_dict().keys()
    files.save_file(written | {"2.weight": written["2.weight"] + 1}, path)
    with pytest.raises(dn.Refused, match="are one variable, but have two values"):
        load_weights(ours, path)


@pytest.mark.parametrize(
    "between",
    [
        nn.MaxPool(2),
        nn.AvgPool(3, 1, 1),
        nn.AdaptiveMaxPool(4),
        nn.AdaptiveAvgPool(4),
        nn.BatchNorm(4),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm(4),
        nn.LayerNorm(4),
        nn.LocalResponseNorm(3),
        nn.Deconv2d(4, 6, 2, 2),
        lambda x: F.resize(x, (12, 12)),
        lambda x: F.resize(x, (5, 5), mode="linear"),
        lambda x: F.concatenate([x, x], axis=-1),
        lambda x: x * F.sigmoid(F.global_avg_pool(x))[:, None, None],
        lambda x: x[..., :3],
    ],
)
def test_a_map_is_followed_through_the_layers_before_it_is_flattened(between):
    front = nn.Sequential(nn.Conv2d(3, 4, 3), between)
    maps = front(dn.tensor(np.zeros((2, 8, 8, 3), np.float32)))
    model = nn.Sequential(front, F.flatten, nn.Linear(maps.size // 2, 2))
    [(_, order)] = reorderings(model, (8, 8, 3))["2.weight"]
    in_pytorch = np.arange(maps.size // 2).reshape(maps.shape[-1], *maps.shape[1:-1])
    np.testing.assert_array_equal(order, np.moveaxis(in_pytorch, 0, -1).ravel())


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ([F.flatten, nn.GroupNorm(4, 16), nn.Linear(16, 2)], "2 cuts, groups or rearranges"),
        ([F.flatten, lambda x: x[:, :8], nn.Linear(8, 2)], "cuts, groups or rearranges"),
        ([F.flatten, Residual(nn.Linear(16, 16))], "2 combines a flattened map with features"),
        ([nn.Linear(4, 4), F.flatten, nn.Linear(16, 2)], "3.weight reads .* dense layer 1 "),
    ],
)
def test_a_map_whose_order_cannot_be_matched_is_refused(after, message, path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), *after)
    with pytest.raises(dn.Refused, match=message):
        save_weights(model, path, pytorch=True, shape=(4, 4, 3))
    assert not path.exists()


@pytest.mark.parametrize("pair", ["flattened map", "flattened image", "reordered rows"])
def test_a_flattened_map_is_not_loaded_in_the_wrong_order_for_want_of_a_shape(pair, path):
    _, ours, theirs = PAIRS[pair]()
    files.save_file(tn.Sequential(*theirs).state_dict(), path)
    with pytest.raises(dn.Refused, match=r"\d seems to read or make a flattened map.*shape="):
        load_weights(nn.Sequential(*ours), path)


def test_a_head_of_another_size_is_replaced_and_said_to_be(path):
    theirs = tn.Sequential(tn.Linear(4, 5), tn.Linear(5, 1000))
    files.save_file(theirs.state_dict(), path)
    ours = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 7))
    before = ours.state()
    [note] = load_weights(ours, path).notes
    assert (
        f"head 1 is replaced by a new one: it has 7 outputs, and that of {path} has 1,000" in note
    )
    np.testing.assert_array_equal(ours[1].weight.numpy(), before["1.weight"])
    outputs_agree(ours[0], theirs[0], (4,))


def test_all_other_misfits_are_one_error_and_change_nothing(path):
    theirs = tn.Sequential(tn.Linear(4, 4), tn.Linear(4, 6, bias=False), tn.Linear(6, 3))
    files.save_file(theirs.state_dict() | {"extra": torch.zeros(1)}, path)
    ours = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 5), nn.Linear(5, 2))
    before = ours.state()
    with pytest.raises(dn.Refused) as caught:
        load_weights(ours, path)
    assert str(caught.value).splitlines()[1:-1] == [
        "Missing from the file (1):",
        "  1.bias",
        "Not in the model (1):",
        "  extra",
        "Of another shape (3):",
        "  1.weight is (6, 4), not (5, 4)",
        "  2.weight is (3, 6), not (2, 5)",
        "  2.bias is (3,), not (2,)",
    ]
    np.testing.assert_equal(ours.state(), before)


def test_damaged_files_and_unknown_types_are_refused(path):
    files.save_file({"weight": torch.zeros(2, 2, dtype=torch.float8_e4m3fn)}, path)
    with pytest.raises(dn.Refused, match="holds weight as F8_E4M3"):
        load_weights(nn.Linear(2, 2), path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(dn.Refused, match="is not a readable safetensors file"):
        load_weights(nn.Linear(2, 2), path)


def test_the_line_in_the_refusal_of_a_pickle_converts_it(tmp_path):
    ours, theirs, pickle = nn.Linear(2, 2), tn.Linear(2, 2), tmp_path / "Bob's $net.pth"
    torch.save({"epoch": 3, "state_dict": theirs.state_dict()}, pickle)
    with pytest.raises(dn.Refused, match="is a pickle") as caught:
        load_weights(ours, pickle)
    line = str(caught.value).splitlines()[-1].replace("python", shlex.quote(sys.executable), 1)
    subprocess.run(line, shell=True, check=True)
    load_weights(ours, pickle.with_suffix(".safetensors"))
    outputs_agree(ours, theirs, (2,))
