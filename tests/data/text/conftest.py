"""Small tokenizers of the usual families, and text as a config reads it."""

import json
import random

import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from distnet.config import load_config

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "[UNK]", "[CLS]", "[SEP]", "[PAD]"]
WORDS = "the cat sat on a mat, and it's 12345 (or 7) café: 猫が座った。 Yes! No?".split()  # noqa: SIM905
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_prose(words, seed=0):
    draw = random.Random(seed)
    gaps = [" "] * 12 + ["\n", "\n\n", "  ", " \n", "\t", "", "   \n\n "]
    return "".join(draw.choice(WORDS) + draw.choice(gaps) for _ in range(words))


def train_tokenizer(family):
    options = {"vocab_size": 330, "special_tokens": SPECIAL, "show_progress": False}
    backend, trainer = tokenizers.Tokenizer(models.BPE()), trainers.BpeTrainer(**options)
    if family in ("gpt2", "prefixed"):
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=family == "prefixed")
        backend.post_processor, backend.decoder = processors.ByteLevel(), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(**options, initial_alphabet=alphabet)
    elif family == "llama":
        # Nothing splits the text into words, so tokens span spaces.
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(steps)
    elif family == "metaspace":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    else:
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.post_processor = processors.BertProcessing(("[SEP]", 5), ("[CLS]", 4))
        trainer = trainers.WordPieceTrainer(**options)
    texts = [make_prose(20, seed) for seed in range(100)]
    backend.train_from_iterator([*texts, "user assistant system <|im_end|>"], trainer)
    # Repositories ship tokenizers that pad and truncate.
    backend.enable_truncation(8)
    backend.enable_padding(length=8)
    return backend


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    """Gives a folder in the Hub's layout, with a tokenizer of this family."""
    trained = {}

    def save(family="gpt2", template=CHATML):
        if family not in trained:
            trained[family] = train_tokenizer(family)
        folder = tmp_path_factory.mktemp(family)
        trained[family].save(str(folder / "tokenizer.json"))
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
        config |= {"eos_token": "<|endoftext|>", "bos_token": {"content": "[CLS]"}}
        config["bos_token"]["__type"] = "AddedToken"
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        return str(folder)

    return save


@pytest.fixture
def prose():
    return make_prose


@pytest.fixture
def read(here, monkeypatch):
    """Reads text with the keys of a ``data`` section. ``needs`` are those of the model."""
    monkeypatch.setenv("DISTNET_CACHE", str(here / ".cache"))

    def read_text(path, needs=(), **keys):
        config = load_config({"data": {"path": path, **keys}}, model_given=True, is_text=True)
        return config.data.read_text(**dict(needs))

    return read_text


@pytest.fixture
def jsonl(here):
    def write(records, name="data.jsonl"):
        (here / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return name

    return write


@pytest.fixture
def stored():
    """All tokens of a part, as the store has them."""
    return lambda part: part.read(0, part.tokens).tolist()


@pytest.fixture
def fields():
    """All rows of a part as one batch."""

    def batch(rows, epoch=0):
        out = np.empty((rows.count, rows.width), np.int32)
        rows.fill(np.arange(rows.count), epoch, out)
        return {name: out[:, key] for name, key in rows.fields(rows.length).items()}

    return batch
