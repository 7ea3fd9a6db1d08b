"""Saved models that started from a repository, and their folders for transformers and peft."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from benchmarks.parity import TOLERANCE, Pair, logit_error
from distnet.checkpoint.loading import open_model
from distnet.checkpoint.pretrained import stored_origin, with_lora
from distnet.config import load_config
from distnet.data.description import Description
from distnet.data.text import Tokenizer, describe
from distnet.formats.safetensors import load_model, save_model
from distnet.huggingface import export, shards
from distnet.huggingface.repository import Repository
from distnet.nn import lora
from distnet.tools.conversion import convert
from tests.huggingface.small import MODELS, make

CLASSES = "ant", "bee", "cow", "doe"
SMALL = {"layers": 2, "heads": 4, "width": 32}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(name, **options):
    """Save a model in run/ as training does, with random changes in the place of its steps."""
    config = load_config({"model": {"name": str(name), **options}, "data": {"path": __file__}})
    section, tokenizer = config.model, Tokenizer.bytes()
    description = {
        True: describe(tokenizer.for_chats(), "chat", 32),
        False: describe(tokenizer, "classes", 32, CLASSES),
        None: Description((8, 8, 3), CLASSES, np.float32([51] * 3), np.float32([102] * 3)),
    }[section.is_causal]
    model = section.build(description.shape, description.classes)
    with_lora(model, section, dn.DType.float32)
    random = np.random.default_rng(0)
    for parameter in model.parameters().values():
        parameter.assign(parameter.numpy() + 0.1 * random.standard_normal(parameter.shape))
    Path("run").mkdir()
    Path("run/config.yaml").write_text(config.as_yaml())
    stored = {"model": section.as_section(), **description.as_json()}
    state = {key: x.numpy() for key, x in lora.trained_variables(model).items()}
    save_model("run/model.safetensors", state, stored | stored_origin(section, model))
    return model


def loaded(folder):
    """The model by transformers' class for the folder, which misses no tensor and leaves none."""
    transformers = pytest.importorskip("transformers")
    (architecture,) = transformers.AutoConfig.from_pretrained(folder).architectures
    kind = getattr(transformers, architecture)
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


def assert_same_logits(ours, theirs, folder):
    assert logit_error(Pair(Repository.open(str(folder)), ours, theirs.eval())) < TOLERANCE / 10


@pytest.mark.parametrize("adapted", [None, {"rank": 2}], ids=["whole", "lora"])
@pytest.mark.parametrize("name", MODELS)
def test_a_tuned_model_loads_in_transformers(name, adapted, folder_of):
    ours = trained(folder_of(name), lora=adapted)
    convert("run", "tuned", transformers=True)
    assert_same_logits(ours, loaded("tuned"), "tuned")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt2", {"bias": False, "gelu": "exact", "vocabulary": 320}),
        ("llama", {"kv_heads": 2, "rope_base": 100, "tied": True}),
        ("llama", {"window": 5}),
        ("bert", {"vocabulary": 257}),
    ],
)
def test_a_model_from_scratch_loads_in_transformers(name, options):
    ours = trained(name, **SMALL, **options)
    convert("run", "tuned", transformers=True)
    assert_same_logits(ours, loaded("tuned"), "tuned")


@pytest.mark.parametrize("name", ["gpt2", "qwen2", "masked bert", "roberta", "distilbert", "vit"])
def test_an_adapter_loads_in_peft(name, folder_of):
    peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
    ours = trained(folder_of(name), lora={"rank": 2, "alpha": 6})
    convert("run", "adapter", adapter=True)
    place = peft.PeftConfig.from_pretrained("adapter").base_model_name_or_path
    kind = getattr(transformers, Repository.open(place).settings.architecture)
    base = kind.from_pretrained(place, num_labels=len(CLASSES), ignore_mismatched_sizes=True)
    assert_same_logits(ours, peft.PeftModel.from_pretrained(base, "adapter"), place)


def test_a_folder_has_the_tokenizer_and_what_generation_needs(folder_of):
    transformers = pytest.importorskip("transformers")
    trained(folder_of("mistral"), dropout=0.25)
    convert("run", "tuned", transformers=True)
    theirs, ours = transformers.AutoTokenizer.from_pretrained("tuned"), Tokenizer.bytes()
    chat = [{"role": "user", "content": "Größe?"}]
    prompt = theirs.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert (prompt, theirs(prompt).input_ids) == (ours.chat_prompt(chat), ours.encode(prompt))
    model = loaded("tuned")
    assert (model.generation_config.eos_token_id, model.config.attention_dropout) == (256, 0.25)


def test_a_classifiers_folder_has_its_labels_and_its_preprocessing(folder_of):
    trained(folder_of("vit"))
    convert("run", "tuned", transformers=True)
    assert tuple(loaded("tuned").config.id2label.values()) == CLASSES
    stated = json.loads(Path("tuned/preprocessor_config.json").read_text())
    np.testing.assert_allclose([stated["image_mean"], stated["image_std"]], [[0.2] * 3, [0.4] * 3])


def test_a_large_model_is_cut_into_files_which_overwriting_removes(folder_of, monkeypatch):
    ours = trained(folder_of("qwen2"))
    with monkeypatch.context() as patched:
        patched.setattr(shards, "MAX_SHARD_BYTES", 50_000)
        convert("run", "tuned", transformers=True)
    assert len(list(Path("tuned").glob("model-0000?-of-00003.safetensors"))) == 3
    assert_same_logits(ours, loaded("tuned"), "tuned")

    Path("tuned/README.md").write_text("Mine.")
    with pytest.raises(dn.Refused, match=r"config\.json exists.*--overwrite"):
        convert("run", "tuned", transformers=True)
    convert("run", "tuned", transformers=True, overwrite=True)
    assert [file.name for file in Path("tuned").glob("model*")] == ["model.safetensors"]
    assert Path("tuned/README.md").read_text() == "Mine."


def test_a_failure_leaves_no_folder_and_an_earlier_one_whole(folder_of, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    trained(folder_of("gpt2"))
    convert("run", "earlier", transformers=True)
    before = contents()
    monkeypatch.setattr(export, "write_shards", full_disk)
    for target in ("earlier", "new"):
        with pytest.raises(dn.Refused, match="No space left on device"):
            convert("run", target, transformers=True, overwrite=True)
    assert contents() == before


def test_what_cannot_be_written_is_refused(folder_of):
    base = shutil.copytree(folder_of("gpt2"), "base")
    trained(base)
    for source, target, options, expected in [
        ("run", "base", {"transformers": True}, "is one of the inputs"),
        ("base", "base", {"transformers": True}, "is one of the inputs"),
        ("run", "run", {"transformers": True}, "is a run's folder"),
        ("run", "a/b", {"transformers": True}, "the folder a does not exist"),
        ("run", "a.onnx", {"transformers": True}, "--transformers writes a folder"),
        ("run", "adapter", {"adapter": True}, "there is no adapter for peft"),
        ("run", "a.onnx", {}, "reads text"),
    ]:
        with pytest.raises(dn.Refused, match=expected):
            convert(source, target, overwrite=True, **options)
    with pytest.raises(dn.Refused, match="transformers has no class for run"):
        export.repository_for(dn.nn.Linear(2, 2), "run")


def test_a_wholly_tuned_run_needs_no_repository(folder_of):
    ours = trained(shutil.copytree(folder_of("llama3"), "base"))
    shutil.rmtree("base")
    convert("run", "copy.safetensors")
    for source in ("run", "copy.safetensors"):
        np.testing.assert_equal(open_model(source).model.state(), ours.state())


def test_a_lora_run_finds_its_base_again_and_refuses_another(folder_of):
    ours = trained(shutil.copytree(folder_of("llama3"), "base"), lora={"targets": "q_proj"})
    expected = ours.state()
    assert len(load_model("run/model.safetensors")[0]) == 4
    convert("run", "whole.safetensors")
    with pytest.raises(dn.Refused, match="opens no folder that only a model's file names"):
        open_model("run/model.safetensors")
    with pytest.raises(dn.Refused, match="holds only LoRA's adapters"):
        dn.load_weights(ours, "run")

    Path("base").rename("moved")
    with pytest.raises(dn.Refused, match="Give the place of the original with --model"):
        open_model("run")
    np.testing.assert_equal(open_model("run", factory="moved").model.state(), expected)
    np.testing.assert_equal(open_model("whole.safetensors").model.state(), expected)

    other = make("llama3")
    other.model.layers[1].mlp.up_proj.weight.data *= 1.001
    other.save_pretrained("base")
    with pytest.raises(dn.Refused, match="has other weights than those that run has adapted"):
        open_model("run")


def test_both_folders_of_a_real_run_give_its_loss(folder_of):
    torch, peft = pytest.importorskip("torch"), pytest.importorskip("peft")
    text = "Now is the winter of our discontent"[:33]
    Path("train.txt").write_text("Made glorious summer by this sun of York. " * 8)
    Path("val.txt").write_text(text)
    config = {
        "model": {"name": str(folder_of("llama3")), "lora": {"rank": 2}},
        "data": {"path": "train.txt", "val": "val.txt", "length": 32},
        "optimizer": {"name": "adamw", "lr": 0.01},
        "train": {"steps": 5, "batch_size": 2},
    }
    dn.train(config, ["device=cpu", "out=run"])
    ours = json.loads(Path("run/summary.json").read_text())["val_loss"]
    convert("run", "tuned", transformers=True)
    convert("run", "adapter", adapter=True)

    tokens = torch.tensor([list(text.encode())])
    models = loaded("tuned"), peft.AutoPeftModelForCausalLM.from_pretrained("adapter")
    for model in models:
        assert model(tokens, labels=tokens).loss.item() == pytest.approx(ours, rel=1e-5)
    base = loaded(folder_of("llama3"))
    assert base(tokens, labels=tokens).loss.item() != pytest.approx(ours, rel=1e-3)
