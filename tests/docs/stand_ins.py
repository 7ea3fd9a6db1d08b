"""Tiny files in the place of those that the manual takes a reader to have."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import distnet as dn
from distnet import nn
from distnet.config.loading import read_file, shipped_configs
from distnet.config.reader import write_yaml
from distnet.formats import onnx
from distnet.huggingface.repository import Repository
from distnet.tools.conversion import convert

ROOT = Path(__file__).parents[2]
CAFFE = ROOT / "tests/formats/caffe/fixtures"
DOWNLOADED = {*dn.data.SOURCES, "shakespeare"} - {"digits", "synthetic"}
SHORT = "train.steps=2"
MODEL_TYPES = {"gpt2": "gpt2", "bert": "bert", "minilm": "bert", "vit": "vit"}

NETWORK = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [4, 3, 8, 8] } } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
"""
TRAINING = """
layer { name: "data" type: "ImageData" top: "data" top: "label"
    image_data_param { source: "list.txt" batch_size: 4 } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def provide(word):
    """Make the file that ``word`` names or looks into, if it is a stand-in and not yet there."""
    path = Path(word.rpartition("=")[2])
    for name in map(str, [path, *path.parents]):
        if name in STAND_INS and not Path(name).exists():
            STAND_INS[name](Path(name))


def save_config(path, values):
    """With random pictures in the place of a download, and then with little training."""
    data = values["data"] if isinstance(values["data"], dict) else {"name": values["data"]}
    if data.get("name") in DOWNLOADED:
        pictures = {"name": "synthetic", "shape": [32, 32, 3], "classes": 10, "samples": 16}
        values = values | {"data": data | pictures, "train": {"steps": 2, "batch_size": 8}}
    path.write_text(write_yaml(values))


def shipped(path):
    """With a model that compiles quickly, unless its weights tell of a download."""
    values = read_file(path)[0]
    if values["data"].get("name") in DOWNLOADED and "weights" not in values["model"]:
        values["model"] = {"name": "mlp"}
    save_config(path, values)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(str(path).encode()))
    Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(path)


def photos(path):
    for name in ("cat", "dog", "fox"):
        for number in range(8):
            picture(path / name / f"{number}.jpg")


def volume(path, values):
    import nibabel

    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.astype(np.uint8), np.eye(4)).to_filename(path)


def scans(path):
    for number, values in enumerate(np.random.default_rng(0).integers(0, 256, (6, 4, 4, 4))):
        volume(path / "images" / f"{number}.nii.gz", values)
        volume(path / "labels" / f"{number}.nii.gz", values > 128)


def new(path):
    picture(path / "1.jpg")
    picture(path / "2.jpg")


def new_scans(_):
    volume(Path("new/1.nii.gz"), np.ones((4, 4, 4)))


def job(path):
    provide("photos")
    path.write_text("model: mlp\ndata: {path: photos/, val: 0.25}\ntrain: {batch_size: 4}\n")


def run_on_photos(path):
    provide("job.yaml")
    dn.train("job.yaml", [SHORT, f"out={path}"])


def run_on_scans(path):
    provide("scans")
    config = {"model": {"name": "unet", "widths": [2]}, "data": {"path": "scans"}}
    dn.train(config, [SHORT, "train.batch_size=2", f"out={path}"])


def exported(path):
    """For pictures of the size that the manual speaks of."""
    description = dn.data.SOURCES["synthetic"](
        shape=(224, 224, 3), classes=3, samples=2
    ).description
    model = nn.Sequential(nn.GlobalAvgPool(), nn.Linear(3, 3))
    onnx.export(model, description.shape, description, path)


def caffe_network(path):
    """One that has weights beside it, which Caffe itself wrote."""
    for suffix in (".prototxt", ".caffemodel"):
        shutil.copy(CAFFE / f"training{suffix}", path.with_suffix(suffix))


def caffe_input(path):
    np.savez(path, data=np.load(CAFFE / "training.npz")["data"])


def solver(path):
    provide("photos")
    files = sorted(Path("photos").rglob("*.jpg"))
    Path("list.txt").write_text("".join(f"{file} {row % 3}\n" for row, file in enumerate(files)))
    Path("training.prototxt").write_text(TRAINING)
    path.write_text("net: 'training.prototxt' base_lr: 1e-6 lr_policy: 'fixed' max_iter: 4\n")


def without_the_hub(source, open_folder=Repository.open, **options):
    """A repository on the Hub as the bare kind of its model, so that a config can name it."""
    if not source.startswith("hf:"):
        return open_folder(source, **options)
    kind = next((kind for word, kind in MODEL_TYPES.items() if word in source.lower()), "llama")
    return Repository(source, {"config.json": {"model_type": kind}})


def from_the_checkout(source, path):
    path.symlink_to(ROOT / source)


def corpus(path):
    path.write_text("".join(f"Line {number} of a short story.\n" for number in range(200)))


def run_with_lora(path):
    provide("corpus.txt")
    model = {"name": "gpt2", "layers": 1, "heads": 1, "width": 8}
    config = {"model": model, "data": {"path": "corpus.txt", "length": 8}}
    dn.train(config, [SHORT, "out=runs/base"])
    convert("runs/base", "base", transformers=True)
    dn.train(config | {"model": "./base"}, [SHORT, "model.lora.rank=2", f"out={path}"])


def chat_config(path):
    path.write_text("model: hf:HuggingFaceTB/SmolLM2-135M-Instruct\ndata: {path: chats.jsonl}\n")


def questions(path):
    path.write_text("text,label\n" + "".join(f"Question {n},{'ab'[n % 2]}\n" for n in range(40)))


STAND_INS = {
    **dict.fromkeys(shipped_configs(), shipped),
    **dict.fromkeys(["photos", "test"], photos),
    **dict.fromkeys(["RUN", "runs/job", "runs/slurm"], run_on_photos),
    **dict.fromkeys(["model.onnx", "net.onnx"], exported),
    **dict.fromkeys(["solver.prototxt", "cifar10_quick_solver.prototxt"], solver),
    **dict.fromkeys(["runs/chat", "runs/tuned"], run_with_lora),
    "cat.jpg": picture,
    "chat.yaml": chat_config,
    "corpus.txt": corpus,
    "deploy.prototxt": lambda path: path.write_text(NETWORK),
    "examples": partial(from_the_checkout, "examples"),
    "input.npz": caffe_input,
    "job.yaml": job,
    "net.nnp": partial(from_the_checkout, "tests/formats/nnabla/fixtures/classifier.nnp"),
    "net.prototxt": caffe_network,
    "new": new,
    "new/*.nii.gz": new_scans,
    "questions.csv": questions,
    "runs/scans": run_on_scans,
    "scans": scans,
}
