"""Labelled texts: their columns, their classes and their rows."""

import pytest

from distnet.errors import Refused

CLASSES = {"kind": "classes"}


def test_a_text_keeps_its_special_tokens_when_it_is_cut(read, here, fields, tokenizer_folder):
    (here / "a.csv").write_text('text,category\n"the cat\nsat on a mat",b\n\ncat,a\n ,a\n')
    data = read("a.csv", tokenizer=tokenizer_folder("bert"), length=5, val=1)
    batch, encode = fields(data.val_rows), data.tokenizer.encode
    assert batch["tokens"].tolist() == [encode("the cat sat", True), [*encode("cat", True), 6, 6]]
    assert (batch["lengths"].tolist(), batch["labels"].tolist()) == ([5, 3], [1, 0])
    assert data.description.class_names == ("a", "b")
    assert data.notes[0].endswith("a.csv:6.")
    assert data.notes[1] == "data.length (5) cuts off 3 tokens, in 1 of 2 texts."


def test_columns_are_named_where_they_are_unclear(read, here):
    (here / "a.csv").write_text("id,review,stars\n1,good,10\n2,bad,2.0\n3,poor,2\n")
    with pytest.raises(Refused, match=r"only id, review, stars\. Set data\.text"):
        read("a.csv", CLASSES)
    with pytest.raises(Refused, match=r"could be in id, stars\. Set data\.label"):
        read("a.csv", CLASSES, text="review")
    assert read("a.csv", text="review", label="stars").class_names == ("2", "10")


def test_a_tsv_file_may_have_bare_quotes_and_no_header(read, here, stored):
    (here / "a.tsv").write_text('x\t"No," he said\ny\t"Yes\n')
    data = read("a.tsv", header=False, text=2, label=1, val=1)
    assert bytes(stored(data.store.val)) == b'"No," he said"Yes'


def test_a_model_keeps_its_classes_and_names_a_label_that_is_none_of_them(read, jsonl, fields):
    def labelled(*labels):
        return jsonl({"text": f"text {x}", "label": x} for x in labels)

    trained = read(labelled(0, 1, 2), classes=["sea", "sky", "land"])
    needs = {"known": trained.description, "score_all": True}
    for labels in (["land", "sea"], [2, 0]):
        assert fields(read(labelled(*labels), needs).val_rows)["labels"].tolist() == [2, 0]
    with pytest.raises(Refused, match=r"data\.jsonl:2: skye is none of the model's.*sky"):
        read(labelled("sea", "skye"), needs)


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (None, ":2: label is empty"),
        (["a"], ":2: label holds several"),
        ("A", ":2: .* nearly the same"),
        ("ａ.", ":2: .* nearly the same"),  # noqa: RUF001
        ("a", "Every text has"),
    ],
)
def test_a_doubtful_label_is_refused(label, message, read, jsonl):
    with pytest.raises(Refused, match=message):
        read(jsonl([{"text": "x", "label": "a"}, {"text": "y", "label": label}]))


def test_a_word_among_numbers_is_no_class_unless_it_is_listed(read, jsonl):
    path = jsonl({"text": f"text {x}", "label": x} for x in (1, 2, "n/a"))
    with pytest.raises(Refused, match=":3: the label n/a stands among whole numbers"):
        read(path)
    assert read(path, classes=["1", "2", "n/a"]).classes == 3


def test_equal_texts_stay_on_one_side_whatever_their_labels(read, jsonl, fields):
    data = read(jsonl({"text": f"text {n % 50}", "label": n % 3} for n in range(150)))
    train, val = (set(map(tuple, fields(x)["tokens"])) for x in (data.train_rows, data.val_rows))
    assert (len(train), len(val), len(train & val)) == (45, 5, 0)
