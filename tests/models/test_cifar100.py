"""The shipped CIFAR-10 recipe takes CIFAR-100's files when only the data's name is changed."""

import hashlib
from dataclasses import replace

import numpy as np

import distnet as dn
from distnet.config.loading import shipped_configs
from distnet.data import cifar
from distnet.formats.safetensors import load_model

SHORTENED = "train.steps=1", "train.batch_size=4", "device=cpu"


def test_the_recipe_trains_on_the_fine_labels(tmp_path, monkeypatch):
    folder = tmp_path / "cifar100" / "cifar-100-binary"
    folder.mkdir(parents=True)
    names = [f"class_{number}" for number in range(100)]
    (folder / "fine_label_names.txt").write_text("\n".join(names))

    def written(file_name, count):
        records = np.random.default_rng(count).integers(0, 256, (count, 2 + 3072), np.uint8)
        records[:, 0], records[:, 1] = 7, 99
        records.tofile(folder / file_name)
        return (cifar.Batch(file_name, count, hashlib.sha1(records.data).hexdigest()),)

    files = {"train": written("train.bin", 8), "val": written("test.bin", 3)}
    monkeypatch.setattr(cifar, "CIFAR100", replace(cifar.CIFAR100, url="file:///absent", **files))
    monkeypatch.setenv("DISTNET_DATA", str(tmp_path))

    recipe = shipped_configs()["cifar10.yaml"].read_text()
    (tmp_path / "mine.yaml").write_text(recipe.replace("name: cifar10", "name: cifar100"))
    result = dn.train(tmp_path / "mine.yaml", [*SHORTENED, f"out={tmp_path / 'run'}"])

    arrays, description = load_model(result.out / "model.safetensors")
    assert description["class_names"] == names
    assert arrays["head.weight"].shape == (100, 512)
    assert arrays["head.weight"].sum(axis=1).argmax() == 99
    assert result.summary["val_samples"] == 3
    assert "cutout" in (result.out / "config.yaml").read_text()
