"""``distnet init`` and ``distnet pack`` on text."""

import h5py
import pytest
import yaml

from distnet.config import load_config
from distnet.config.own_data import text_of
from distnet.data.text.recognizing import looks_like_text
from distnet.errors import Refused
from distnet.tools.init.proposal import propose
from distnet.tools.packing import pack

pytestmark = pytest.mark.usefixtures("read")


@pytest.mark.parametrize(
    ("name", "content", "is_text"),
    [
        ("a.txt", "It was the best of times, it was the worst of times\n" * 9, True),
        ("a.txt", "emma\nolivia\nava\n", True),
        ("a.txt", "吾輩は猫である。名前はまだ無い。\n", True),
        ("a.csv", "id,text,label\n1,good film,0\n", True),
        ("a.jsonl", '{"prompt": "a", "completion": "b"}', True),
        ("a.txt", "a,b,label\nred,tall,yes\nblue,short,no\n", False),
        ("a.txt", "1.5 2 cat\n3 4e-2 dog\n", False),
        ("a.txt", "my cats/a b.jpg cat\ndogs/b.png dog\n", False),
        ("a.txt", "+1 1:0.5 7:1\n-1 2:1\n", False),
        ("a.csv", "text,age,income,label\nsome note,31,5000,0\n", False),
        ("a.jsonl", '{"x": 1, "label": "b"}', False),
    ],
)
def test_text_is_told_from_tables_and_lists(name, content, is_text, here):
    (here / name).write_text(content)
    assert looks_like_text([name]) is looks_like_text(["."]) is is_text


@pytest.mark.parametrize("size", [60, 3000])
def test_init_gives_a_config_whose_batch_fits_the_data(size, here, jsonl, prose):
    (here / "a.txt").write_text(prose(size))
    chats = jsonl(({"prompt": str(n), "completion": "a"} for n in range(size // 6)), "b.jsonl")
    labelled = jsonl({"text": f"text {n}", "label": n % 2} for n in range(size // 6))
    for path, kind in {"a.txt": "text", chats: "chat", labelled: "classes"}.items():
        config = load_config(yaml.safe_load(propose(path, [])))
        data = text_of(config)
        assert (data.kind, config.model.is_causal) == (kind, kind != "classes")
        assert data.steps_per_epoch(config.train.batch_size) >= (1 if size == 60 else 4)
        assert config.train.batch_size >= (4 if size == 60 else 8)
        assert config.optimizer.options["clip_norm"] == 1


def test_init_leaves_the_tokenizer_and_the_sizes_to_a_pretrained_model(jsonl, tokenizer_folder):
    from transformers import GPT2Config

    folder = tokenizer_folder()
    GPT2Config(n_positions=16, vocab_size=330).save_pretrained(folder)
    path = jsonl({"text": f"the cat {n} " * 20, "label": n % 2} for n in range(200))
    proposed = yaml.safe_load(propose(path, ["val=0.2"], folder))
    assert proposed["model"] == {"name": folder}
    assert proposed["data"] == {"path": path, "val": 0.2, "length": 16}
    assert text_of(load_config(proposed)).kind == "text"
    with pytest.raises(Refused, match="--model is for text"):
        propose(path, [], "resnet18")


def test_a_packed_file_gives_what_its_source_does(read, here, jsonl, prose, tokenizer_folder):
    (here / "a.txt").write_text(prose(900))
    chats = jsonl(({"prompt": str(n), "completion": "a"} for n in range(20)), "b.jsonl")
    labelled = jsonl({"text": f"a {n}", "label": n % 2} for n in range(20))
    folder = tokenizer_folder()
    for path in ("a.txt", chats, labelled):
        out, direct = here / f"{path}.h5", read(path, tokenizer=folder, val=0.2)
        sizes = pack(path, out, [f"tokenizer={folder}", "val=0.2"])
        (here / path).unlink()
        packed = load_config({"data": {"path": str(out)}}, model_given=True).data.read_text()
        assert packed.fingerprint == direct.fingerprint
        assert packed.description.as_json() == direct.description.as_json()
    assert sizes == (16, 4, "samples")


def test_a_packed_file_that_does_not_suit_the_job_is_refused(read, here, prose, tokenizer_folder):
    (here / "a.txt").write_text(prose(900))
    with pytest.raises(Refused, match=r"data\.length is not stored"):
        pack("a.txt", here / "a.h5", ["length=8"])
    pack("a.txt", here / "a.h5", [])
    for needs, keys, message in [
        ({"repository": tokenizer_folder()}, {}, "packed with a tokenizer that does not fit"),
        ({}, {"tokenizer": "characters"}, "packed with a tokenizer that does not fit"),
        ({}, {"val": 0.5}, "data.val was settled"),
        ({"kind": "classes"}, {}, "holds plain text"),
    ]:
        with pytest.raises(Refused, match=message):
            read("a.h5", needs, **keys)
    (here / "cut.h5").write_bytes((here / "a.h5").read_bytes()[:-100])
    with pytest.raises(Refused, match="damaged or incomplete"):
        read("cut.h5")
    with h5py.File(here / "a.h5", "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(Refused, match="packed in version 2"):
        read("a.h5")
