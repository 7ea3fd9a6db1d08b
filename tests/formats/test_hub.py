"""timm's own ResNets from the Hugging Face Hub, against a forward pass in plain PyTorch."""

from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from distnet.checkpoint.loading import open_model
from distnet.data.files import read_inputs
from distnet.formats import hub

pytest.importorskip("huggingface_hub")

CAT = Path(__file__).parents[3] / "shared/reference/caffe/cat.jpg"


@pytest.fixture(scope="module", params=["hf:timm/resnet18.a1_in1k", "hf:timm/resnet50.a1_in1k"])
def saved(request):
    try:
        hub.download(request.param)
    except dn.Refused as refusal:
        pytest.skip(f"the Hub cannot be reached: {refusal}")
    return open_model(request.param)


def torch_logits(path, images):
    torch = pytest.importorskip("torch")
    state, functions = pytest.importorskip("safetensors.torch").load_file(path), torch.nn.functional

    def layer(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        x = functions.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return functions.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts))

    x = layer(torch.tensor(images).permute(0, 3, 1, 2), "conv1", "bn1", 2).relu()
    x = functions.max_pool2d(x, 3, 2, 1)
    depth = 3 if "layer1.0.conv3.weight" in state else 2
    for block in sorted({name[: len("layer1.0")] for name in state if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        y = x
        for n in range(1, depth + 1):
            y = layer(y, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == depth - 1 else 1)
            y = y.relu() if n < depth else y
        if f"{block}.downsample.0.weight" in state:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functions.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


def logits(saved, images):
    with dn.using(training=False, precision=dn.DType.float32):
        return dn.jit(saved.model)(dn.tensor(images)).numpy()


def test_the_logits_are_pytorchs(saved, device):
    images = np.random.default_rng(0).normal(size=(1, *saved.shape)).astype(np.float32)
    expected = torch_logits(hub.download(saved.name).weights, images)
    np.testing.assert_allclose(logits(saved, images), expected, atol=1e-4, rtol=0)


def test_the_cat_is_a_cat_with_the_stated_preprocessing(saved):
    if not CAT.exists():
        pytest.skip(f"{CAT} is absent")
    description = saved.description
    assert (description.shape, saved.shape) == ((235, 235, 3), (224, 224, 3))
    np.testing.assert_allclose(description.mean / 255, [0.485, 0.456, 0.406], rtol=1e-6)
    centre = read_inputs([str(CAT)], description).read(0)[None, 5:229, 5:229]
    found = logits(saved, (centre - description.mean) / description.std).argmax()
    assert description.class_names[found] in ("tabby", "tiger cat", "Egyptian cat")
