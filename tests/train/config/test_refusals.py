"""A mistake in a config gives one message, with its file and line."""

import pytest

from distnet.config import load_config
from distnet.errors import Refused

MINIMAL = "model: mlp\ndata: digits\n"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("optimizer:\n  momentun: 0.9", 4, "optimizer.momentun is not a setting. Did you mean mom"),
        ("trian: {}", 3, "trian is not a setting. Did you mean train?"),
        (
            "comm: {zzz: 1}",
            3,
            "Choose from overlap, bucket, dtype, timeout, interface, share_gpus.",
        ),
        ("epochs: 3", 3, "Did you mean train.epochs? Put epochs under train."),
        ("train: {learning_rate: 3}", 3, "Did you mean optimizer.lr?"),
        ("train: {epochs:3}", 3, "with a space after the colon"),
        ("train:\n  loss_scale:\n    inital: 4", 5, "Did you mean initial?"),
        ("train:\n  seed: 1\n  seed: 2", 5, "train.seed is given twice, first on line 4."),
        ("train:\n  seed: 1\n  Seed: 2", 5, "train.seed is given twice"),
        ("model: convnet", 3, "model is given twice, first on line 1."),
        ("optimizer:\n  name: lars2", 4, "lars2 is not a known optimizer. Did you mean lars?"),
        ("schedule: cosin", 3, "Did you mean cosine?"),
        ("device: cdua", 3, "device cannot be cdua. Did you mean cuda?"),
        ("precision: 16", 3, "Did you mean fp16?"),
        ("train: 5", 3, "train should be a section of key: value pairs, not 5."),
        ("train:\n  epochs: many", 4, "train.epochs should be a whole number, not 'many'."),
        ("train:\n  epochs: 1.5", 4, "should be a whole number, not 1.5."),
        ("train:\n  epochs: yes", 4, "should be a whole number, not 'yes'."),
        ("train:\n  epochs:", 4, "should be a whole number, not empty."),
        ("train:\n  epochs: 1:30", 4, "should be a whole number"),
        ("train:\n  batch_size: 1,024", 4, "should be a whole number"),
        ("train:\n  batch_size: 0", 4, "should be greater than or equal to 1, not 0."),
        ("train:\n  norm_group: all", 4, "should be a whole number or batch"),
        ("train:\n  norm_group: 30", 4, "The nearest value that does is 32."),
        ("train:\n  tta: 3", 4, "should be true, false, 0, 1 or 2"),
        ("train: {loss_scale: {backoff: 2}}", 3, "train.loss_scale.backoff should be less than 1"),
        ("train: {loss_scale: {initial: 1, minimum: 2}}", 3, "should be at least"),
        ("optimizer:\n  lr: 0,1", 4, "optimizer.lr should be a number, not '0,1'."),
        ("optimizer:\n  lr: nan", 4, "should be a finite number"),
        ("optimizer:\n  lr: -1", 4, "optimizer.lr should be greater than"),
        ("engine: {tf32: maybe}", 3, "should be true or false"),
        ("engine:\n  workspace: 1,5GB", 4, "should be a size such as"),
        ("engine:\n  workspace: true", 4, "should be a size such as"),
        ("comm: {bucket: 0}", 3, "a size above zero"),
        ("comm: {timeout: 500ms}", 3, "should be a duration"),
        ("checkpoint: {every: -5}", 3, "a whole number of steps above zero"),
        ("checkpoint: {every: 2 epochs}", 3, "checkpoint.every should be a duration"),
        ("train:\n\tepochs: 3", 4, "indented with a tab"),
        ("train: {epochs: 3\nout: x", 4, "from line 3"),
        ("loss:\xa0{name: cross_entropy}", 3, "a no-break space"),
        ("train:\n\xa0\xa0epochs: 3\n  seed: 1", 4, "a no-break space"),
        ("out: \u201cruns/first\u201d", 3, "curly quotes"),
        ("```", 3, "a Markdown code fence"),
        ("---\nout: x", 3, "not valid YAML"),
        ("out: !!python/name:os.getcwd", 3, "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(refusal, text, line, message):
    found = refusal(MINIMAL + text)
    assert found.startswith(f"run.yaml:{line}: ")
    assert message in found
    assert "\n" not in found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "run.yaml: model.name is required"),
        ("model: mlp", "run.yaml: data needs a name or a path"),
        ("- model", "run.yaml: a config should be a section"),
        ("model:\n  nmae: mlp", "run.yaml:2: model.nmae is not a setting. Did you mean name?"),
        ("model: resnet21", "run.yaml:1: resnet21 is not a known model. Did you mean resnet2"),
        ("model: net.onnx", "run.yaml:1: the model's file /"),
        ("model: hf:timm/resnet18", "run.yaml:1: hf:timm/resnet18 holds weights. Write model:"),
        ("model: {name: mlp, weights: [a]}", "run.yaml:1: model.weights should be text"),
        ("model: {name: mlp, freeze: [[a]]}", "run.yaml:1: model.freeze.0 should be text"),
        ("model: mlp\ndata: digts", "run.yaml:2: digts is not a known data set. Did you mean dig"),
        ("model: mlp\ndata: {name: digits, augmnt: []}", "run.yaml:2: data.augmnt is not a"),
        ("model: mlp\ndata: {name: synthetic, shape: [8, 0]}", "run.yaml:2: data.shape.1 should"),
        ("model: mlp\n# caf\xe9".encode("latin-1"), "run.yaml:2: this is not valid YAML"),
        ("model: &self [*self]", "run.yaml:1: this is not valid YAML"),
    ],
)
def test_the_model_and_the_data_must_be_known(refusal, text, expected):
    assert refusal(text).startswith(expected)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("flop", "run.yaml:6: flop is not a known augmentation. Did you mean flip?"),
        ("crop:\n        pda: 4", "run.yaml:7: data.augment.1.crop.pda is not a setting. Did you"),
        ("crop:\n      pad: 4", "run.yaml:6: each entry of data.augment should be one name"),
        ("crop: 4", "run.yaml:6: data.augment.1.crop should be a section"),
    ],
)
def test_a_mistake_in_an_augmentation_points_at_its_entry(refusal, entry, expected):
    text = f"model: mlp\ndata:\n  name: digits\n  augment:\n    - flip\n    - {entry}"
    assert refusal(text).startswith(expected)


def test_a_later_check_can_point_at_a_line(load):
    config = load(MINIMAL + "train:\n  Micro_Batch: 4", "train.seed=1")
    for key, expected in [
        ("train.micro_batch", "run.yaml:4: train.micro_batch: no."),
        ("train.epochs", "run.yaml:3: train.epochs: no."),
        ("train.seed", "command line: train.seed: no."),
        ("device", "run.yaml: device: no."),
    ]:
        with pytest.raises(Refused) as caught:
            config.refuse(key, "no.")
        assert str(caught.value) == expected


def test_a_folder_is_not_a_config(tmp_path):
    with pytest.raises(Refused, match="is a folder"):
        load_config(tmp_path)
