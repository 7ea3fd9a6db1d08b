"""Plain text: its files, its tokens, its split and its cache."""

import gzip
import hashlib
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
import tokenizers

from distnet.config import load_config
from distnet.data.download import Download
from distnet.data.text import cache, pieces, source, splitting
from distnet.errors import Refused

DOCUMENTS = ['Café, "a"\nb', " two; 2 ", "#three"]


@pytest.mark.parametrize("family", ["gpt2", "prefixed", "llama", "metaspace", "bert"])
def test_a_long_file_gets_the_tokens_of_its_whole_text(
    family, read, here, prose, stored, tokenizer_folder, monkeypatch
):
    monkeypatch.setattr(pieces, "PIECE_CHARACTERS", 300)
    text = (
        prose(3000)
        + "1" * 1500
        + " " * 900
        + "猫が座った。" * 300
        + "<|endoftext|>" * 99
        + prose(500)
    )
    (here / "a.txt").write_text(text)
    data = read("a.txt", tokenizer=tokenizer_folder(family), val=1)
    assert stored(data.store.val) == data.tokenizer.encode(text)
    assert len(list(pieces.pieces_of([text], data.tokenizer.encode))) > 20


def test_each_document_starts_as_the_tokenizer_starts_a_text(read, jsonl, stored, tokenizer_folder):
    folder = Path(tokenizer_folder("gpt2"))
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    start = [("[CLS]", backend.token_to_id("[CLS]"))]
    backend.post_processor = tokenizers.processors.TemplateProcessing("[CLS] $A", None, start)
    backend.save(str(folder / "tokenizer.json"))
    data = read(jsonl([{"text": "the cat"}, {"text": "a mat"}]), tokenizer=str(folder), val=1)
    assert data.tokenizer.decode(stored(data.store.val)) == "[CLS]the cat<|endoftext|>[CLS]a mat"


def test_a_cut_shows_the_tokenizer_no_part_of_a_word():
    words = {"one": 0, "three": 1, "eleven": 2}

    def encode(text):
        return [words[word] for word in text.split()]

    text = "one three eleven " * 10_000
    found = list(pieces.pieces_of([text], encode))
    assert len(found) > 2
    assert [x for piece in found for x in encode(piece.text)[piece.context_tokens :]] == encode(
        text
    )


@pytest.mark.parametrize("name", ["characters", "bytes"])
def test_numpy_encodes_as_the_library_does(name, read, here, prose, stored):
    for text in (prose(20_000) + "😀", "a<|endoftext|>b"):
        (here / "a.txt").write_text(text)
        data = read("a.txt", tokenizer=name, val=1)
        assert stored(data.store.val) == data.tokenizer.encode(text)


def test_a_file_without_words_is_tokenized_in_bounded_memory(read, here):
    (here / "a.txt").write_text("ACGT" * 5_000_000)
    tracemalloc.start()
    try:
        assert read("a.txt", val=1).val_tokens == 19_999_999
        assert tracemalloc.get_traced_memory()[1] < 18e6
    finally:
        tracemalloc.stop()


def test_every_format_gives_the_documents_with_one_token_between_them(read, here, jsonl, stored):
    records = [{"id": number, "text": text} for number, text in enumerate(DOCUMENTS)]
    frame, lines = pd.DataFrame(records), (here / jsonl(records)).read_text()
    frame.to_parquet("a.parquet")
    frame.to_csv("a.csv", index=False)
    frame.to_csv("windows.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_csv("a.tsv", sep="\t", encoding="utf-16", index=False)
    (here / "a.json").write_text(json.dumps(records, indent=2))
    (here / "pretty.jsonl").write_text("\n".join(json.dumps(x, indent=1) for x in records))
    (here / "a.jsonl.gz").write_bytes(gzip.compress(lines.replace("\n", "\n\n").encode()))
    (here / "folder").mkdir()
    (here / "folder/README.md").write_text("No data.")
    for number, text in zip((1, 2, 10), DOCUMENTS, strict=True):
        (here / f"folder/{number}.txt").write_text(text, "utf-8-sig", newline="\r\n")
    for path in sorted(here.glob("[!.]*")):
        data = read(path.name, val=1)
        assert data.tokenizer.decode(stored(data.store.val)) == "<|endoftext|>".join(DOCUMENTS), (
            path
        )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b}\n', "a.jsonl:3: this is not valid JSON"),
        (
            "a.jsonl",
            b'{"text": "a"}\n{"txt": "b"}\n',
            "a.jsonl:2: there is no field text, only txt",
        ),
        ("a.jsonl", b'{"text": "a"}\n{"text": null}\n', "a.jsonl:2: text is missing"),
        ("a.jsonl", b'{"text": "a"}\n[1]\n', "a.jsonl:2: this should be an object"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "a.jsonl:1: text holds .* half of a character"),
        ("a.json", b'[\n{"text": "a"},\n{"text": 1 2}\n]', "a.json:3: this is not valid JSON"),
        ("a.json", b'[\n{"text": "a"},\n{"text": "b"}', "a.json:3: this is not valid JSON"),
        ("a.json", b'[\n{"text": "a"},\n{"text": []}]', "a.json:3: text is a list"),
        ("a.csv", b'text,id\n"a\nb",1\nc,d,2\ne,3\nf,4\n', "a.csv:4: this row has 3 cells"),
        ("a.csv", b'text,id\na,1\n"b,2\nc,3\n', "a.csv:3: a quote in this row"),
        ("a.txt", b"a\nb\ncaf\xe9\n", "a.txt:3: .* not UTF-8.*data.encoding"),
        ("a.txt", b"a\n\0\0", "a.txt:2: .* a NUL byte"),
        ("a.txt", b"", "a.txt holds no text"),
        ("a.txt", b"short", "too few for one window"),
        ("a.txt.gz", b"not packed", "Cannot read .*a.txt.gz"),
        ("a.parquet", b"no table", "Cannot read .*a.parquet as Parquet"),
    ],
)
def test_a_broken_file_is_named_with_its_line(name, content, message, read, here):
    (here / name).write_bytes(content)
    with pytest.raises(Refused, match=message):
        read(name)


def test_another_encoding_is_read_when_it_is_named(read, here, stored):
    (here / "a.txt").write_text("café", "cp1252")
    assert bytes(stored(read("a.txt", encoding="cp1252", val=1).store.val)) == "café".encode()


def test_the_end_of_each_of_a_few_documents_validates(read, here, stored):
    (here / "a.txt").write_text("a" * 90 + "b" * 10)
    (here / "c.txt").write_text("c" * 18 + "d" * 2)
    store = read("*.txt", length=4).store
    assert stored(store.train) == [*b"a" * 90, 256, *b"c" * 18]
    assert stored(store.val) == [*b"b" * 10, 256, *b"dd"]


@pytest.mark.parametrize("ranked", [10, 10_000])
def test_copies_of_a_document_stay_on_one_side(ranked, read, jsonl, stored, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_RANKED_SAMPLES", ranked)
    data = read(jsonl({"text": f"text {n % 500}"} for n in range(1500)), val=0.2, length=4)
    train, val = (
        data.tokenizer.decode(stored(part)).split("<|endoftext|>")
        for part in (data.store.train, data.store.val)
    )
    assert not set(train) & set(val)
    assert len(train) + len(val) == 1500
    assert 240 < len(val) < 360


def test_other_files_validate_if_they_are_given_or_named_so(read, here, stored):
    (here / "set").mkdir()
    for name in ("train", "valid", "test"):
        (here / f"set/{name}.txt").write_text(name * 4)
    for keys in ({}, {"val": "set/valid.txt"}):
        store = read("set/[tv][ra]*" if keys else "set", length=4, **keys).store
        assert (bytes(stored(store.train)), bytes(stored(store.val))) == (
            b"train" * 4,
            b"valid" * 4,
        )
    with pytest.raises(Refused, match="same text"):
        read("set/train.txt", val="set/train.txt")


def test_a_model_is_not_scored_on_the_text_that_it_was_trained_on(read, here, prose, stored):
    (here / "a.txt").write_text(prose(500))
    (here / "copy.txt").write_text(prose(500))
    (here / "other.txt").write_text(prose(400, seed=1))
    trained = read("a.txt", tokenizer="characters", length=8, val=0.2)
    known, scoring = (
        {"known": trained.description},
        {"known": trained.description, "score_all": True},
    )
    for data in (read("copy.txt", scoring), read("a.txt", known, val=0.9)):
        assert data.fingerprint == trained.fingerprint
        assert "data.val=1" in data.notes[0]
    assert read("a.txt", scoring, val=1).val_tokens == len(prose(500)) - 1
    other = read("other.txt", scoring)
    assert (other.length, other.val_tokens) == (8, len(prose(400, seed=1)) - 1)


def test_text_is_tokenized_once_until_it_changes(read, here, prose, monkeypatch):
    writes, write = [], cache.write_store
    monkeypatch.setattr(cache, "write_store", lambda *given: (writes.append(1), write(*given)))
    (here / "a.txt").write_text(prose(2000))
    with ThreadPoolExecutor(4) as pool:
        first, *_ = pool.map(lambda length: read("a.txt", length=length), [4, 8, 16, 32])
    assert len(writes) == 1
    first.store.path.write_bytes(first.store.path.read_bytes()[:5000])
    assert read("a.txt").fingerprint == first.fingerprint
    (here / "a.txt").write_text(prose(2000).replace("cat", "bat"))
    assert read("a.txt").fingerprint != first.fingerprint
    assert len(writes) == 3


def test_a_length_beyond_the_model_and_keys_for_arrays_are_refused(read, here, prose):
    (here / "a.txt").write_text(prose(500))
    assert read("a.txt", {"max_length": 32}).length == 32
    with pytest.raises(Refused, match="more than the 32 tokens"):
        read("a.txt", {"max_length": 32}, length=33)
    with pytest.raises(Refused, match=r"data\.augment does not apply to text"):
        read("a.txt", augment="flip")


def test_a_file_is_a_table_unless_something_says_that_it_is_text():
    def is_text(**keys):
        return load_config({"data": {"path": "a.txt", **keys}}, model_given=True).data.is_text

    assert (is_text(), is_text(length=8), is_text(tokenizer="bytes")) == (False, True, True)


def test_another_path_keeps_the_length_and_the_tokenizer(here):
    (here / "jobs").mkdir()
    (here / "jobs/a.yaml").write_text("data: {path: a.txt, length: 8, tokenizer: t.json, val: 0.5}")
    options = load_config("jobs/a.yaml", ["data.path=b.txt"], model_given=True).data.options
    found = [options[key] for key in ("path", "length", "tokenizer", "val")]
    assert found == [str(here / "b.txt"), 8, str(here / "jobs/t.json"), None]


def test_shakespeare_is_downloaded_checked_and_read_by_character(read, here, prose, monkeypatch):
    text = prose(1000)
    (here / "input.txt").write_text(text)
    checksum = "sha256:" + hashlib.sha256(text.encode()).hexdigest()
    monkeypatch.setenv("DISTNET_DATA", str(here / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    section = load_config({"data": "shakespeare"}, model_given=True).data
    handler = partial(SimpleHTTPRequestHandler, directory=here)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/input.txt"
        monkeypatch.setattr(source, "SHAKESPEARE", Download(url, checksum))
        data = section.read_text()
        at_url = read(url, tokenizer="characters")
        server.shutdown()
    assert (data.name, data.classes) == ("shakespeare", len(set(text)))
    assert data.store.train.tokens == int(0.9 * len(text))
    assert section.read_text().fingerprint == data.fingerprint == at_url.fingerprint
    (here / "data/shakespeare/input.txt").write_text(text[:-1])
    with pytest.raises(Refused, match="damaged or incomplete"):
        section.read_text()
