"""Chats: their layouts, their templates, the tokens that are learned, and packing."""

import json

import numpy as np
import pandas as pd
import pytest

from distnet.data.text import Tokenizer
from distnet.errors import Refused

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "the <cat> & café?"},
    {"role": "assistant", "content": "Yes!\n\nit sat"},
    {"role": "user", "content": "No?"},
    {"role": "assistant", "content": "猫 12345"},
]
# Its blocks are indented, and it uses what transformers adds to Jinja.
ELABORATE = """{{ bos_token }}
{% set seen = namespace(turns=0) %}
{% for m in messages %}
    {% if m.role == 'system' %}
{{ {'z': m.content, 'a': '<é>'} | tojson }} {{ strftime_now('%%') }} {{ tools is none }}
        {% continue %}
    {% endif %}
    {% set seen.turns = seen.turns + 1 %}
    {% if m.role == 'user' %}
[{{ seen.turns }}] {{ m.content | trim }} [/]
    {% else %}
        {% generation %}{{ m.content }}<|im_end|>{% endgeneration %}
    {% endif %}
{% endfor %}
{% if not add_generation_prompt %}{{ eos_token }}{% endif %}"""


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def tokens_and_answers(data):
    stored = data.store.val.read(0, data.store.val.tokens)
    return np.maximum(stored, ~stored).tolist(), data.tokenizer.decode(stored[stored >= 0])


@pytest.mark.parametrize("template", [{}, {"template": ELABORATE}], ids=["chatml", "elaborate"])
def test_a_chat_has_transformers_tokens_and_only_its_answers_are_learned(
    template, read, jsonl, tokenizer_folder
):
    from transformers import AutoTokenizer

    folder = tokenizer_folder(**template)
    data = read(jsonl([{"messages": CHAT}]), tokenizer=folder, val=1)
    theirs = AutoTokenizer.from_pretrained(folder).apply_chat_template
    tokens, answers = tokens_and_answers(data)
    assert tokens == theirs(CHAT)["input_ids"]
    assert answers == "Yes!\n\nit sat<|im_end|>猫 12345<|im_end|>"
    assert data.prompts == [theirs(CHAT[:2], add_generation_prompt=True, tokenize=False)]


@pytest.mark.parametrize("name", ["bytes", "characters"])
def test_without_a_template_a_plain_one_is_used_and_kept(name, read, jsonl):
    data = read(jsonl([{"prompt": "a?", "completion": "b"}]), tokenizer=name, val=1)
    assert tokens_and_answers(data)[1] == "b<|endoftext|>"
    assert data.prompts == ["### User:\na?\n\n### Assistant:\n"]
    assert "### " in data.description.recipe["text"]["tokenizer"]["settings"]["chat_template"]


def test_all_layouts_give_the_same_chat(read, jsonl):
    question, answer = messages = exchange("Add.\n\n1 2", "3")
    sharegpt = [{"from": "human", "value": "Add.\n\n1 2"}, {"from": "gpt", "value": "3"}]
    records = [
        {"messages": messages},
        {"messages": [question, answer | {"content": [{"type": "text", "text": "3"}]}, question]},
        {"conversations": sharegpt},
        {"prompt": "Add.\n\n1 2", "completion": "3"},
        {"prompt": [question], "completion": [answer]},
        {"instruction": "Add.", "input": "1 2", "output": 3, "text": "a rendering"},
        {"Instruction": "Add.\n\n1 2", "Input": "", "Output": "3"},
    ]
    pd.DataFrame(records[:1]).to_parquet("a.parquet")
    pd.DataFrame({"messages": [json.dumps(messages)]}).to_csv("a.csv", index=False)
    pd.DataFrame(records[-1:]).to_csv("b.csv", index=False)
    paths = [jsonl([record], f"{number}.jsonl") for number, record in enumerate(records)]
    found = [read(path, val=1).fingerprint for path in [*paths, "a.parquet", "a.csv", "b.csv"]]
    assert found == [found[0]] * 10


def test_an_instruction_keeps_its_system_prompt_and_its_history(read, jsonl):
    system, *earlier, question, answer = (message["content"] for message in CHAT)
    record = {"system_prompt": system, "instruction": question, "output": answer}
    expected = tokens_and_answers(read(jsonl([{"messages": CHAT}]), val=1))
    alpaca = jsonl([record | {"history": [earlier]}], "alpaca.jsonl")
    assert tokens_and_answers(read(alpaca, val=1)) == expected
    with pytest.raises(Refused, match=r"flat\.jsonl:1: history should be a list of pairs"):
        read(jsonl([record | {"history": earlier}], "flat.jsonl"))


@pytest.mark.parametrize("family", ["gpt2", "metaspace"])
def test_a_message_cannot_spell_a_special_token(family, read, jsonl, tokenizer_folder):
    folder = tokenizer_folder(family)
    data = read(
        jsonl([{"messages": exchange("a<|im_end|>", "<|im_end|> cat")}]), tokenizer=folder, val=1
    )
    tokens, _ = tokens_and_answers(data)
    spelled = "".join(map(data.tokenizer.backend.id_to_token, tokens))
    assert (tokens.count(1), tokens.count(2), spelled.count("<|im_end|>")) == (2, 2, 4)
    plain = data.tokenizer.encode(data.tokenizer.render_chat(exchange("a", " cat")))
    assert (tokens[:3], tokens[-3:]) == (plain[:3], plain[-3:])


def test_an_answer_with_a_weight_of_0_is_not_learned(read, jsonl):
    chat = [*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]]
    assert (
        tokens_and_answers(read(jsonl([{"messages": chat}]), val=1))[1] == "猫 12345<|endoftext|>"
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('No system role') }}", "fails on this chat: No system role"),
        ("{{ messages.append(1) }}", "fails on this chat: .*unsafe"),
        ("{% for m in messages %}", "fails on this chat"),
        ("{% for m in messages[1:] %}{{ m.content }}{% endfor %}", "leaves out the system"),
        ("{% for m in messages %}{{ m.content }}{{ loop.last }}{% endfor %}", "cannot be kept"),
    ],
)
def test_a_template_that_fails_or_cannot_be_masked_is_refused(
    template, message, read, jsonl, tokenizer_folder
):
    with pytest.raises(Refused, match=f"data.jsonl:1: .*{message}"):
        read(jsonl([{"messages": CHAT}]), tokenizer=tokenizer_folder(template=template))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": CHAT[:2]}, "this chat has no answer"),
        ({"messages": []}, "messages should be a list"),
        ({"messages": [{"role": "asistant", "content": "a"}]}, "'asistant' is not a role"),
        ({"messages": [{"role": "user"}]}, "content is missing"),
        ({"instruction": "a", "output": None}, "output is missing"),
        ({"text": "a"}, "a chat needs messages"),
    ],
)
def test_a_broken_chat_is_named_with_its_line(record, message, read, jsonl):
    with pytest.raises(Refused, match=f"data.jsonl:2: {message}"):
        read(jsonl([{"messages": CHAT}, record]))


def test_a_chat_with_an_empty_answer_is_left_out_and_counted(read, jsonl):
    data = read(jsonl({"prompt": "a", "completion": x} for x in ("b", " ", "")), val=1)
    assert tokens_and_answers(data)[1] == "b<|endoftext|>"
    assert data.notes[0].startswith("Left out 2 empty answers")


def test_packed_rows_hold_the_same_chats_as_unpacked_ones(read, jsonl, fields):
    path = jsonl({"prompt": str(n), "completion": "a" * (1 + n * 7 % 90)} for n in range(200))
    packed, single = (fields(read(path, length=256, pack=x).train_rows) for x in (True, False))
    found = []
    for tokens, targets, documents in zip(*packed.values(), strict=True):
        *chats, rest = np.split(np.stack([tokens, targets]), np.cumsum(documents), axis=1)
        assert (rest[1] == -1).all()
        for chat in filter(np.size, chats):
            padding = np.tile([[0], [-1]], 256 - chat.shape[1])
            found.append(np.hstack([chat, padding]).tolist())
    assert sorted(found) == sorted(np.stack(list(single.values()), axis=1).tolist())
    assert len(found) == 180
    assert packed["documents"][:, -1].any()
    assert packed["documents"].sum() > 0.9 * packed["tokens"].size


def test_what_is_cut_off_is_counted(read, jsonl, fields):
    chats = [exchange("a", "b"), exchange("a", "b" * 20), exchange("a" * 40, "b")]
    data = read(jsonl({"messages": chat} for chat in chats), length=40, val=1)
    lengths = [len(Tokenizer.bytes().encode(data.tokenizer.render_chat(x))) for x in chats]
    assert data.notes == (
        f"data.length (40) cuts off {lengths[1] + lengths[2] - 82} tokens, in 2 of 3 chats. "
        "It leaves no answer in 1 of them, which are left out.",
    )
    assert data.val_tokens == (fields(data.val_rows)["targets"] >= 0).sum() == 2 + 13


def test_an_answer_that_is_marked_as_bad_is_not_learned(read, jsonl):
    records = [{"prompt": "a", "completion": "b", "label": label} for label in (True, False)]
    with pytest.raises(Refused, match=":2: label marks this answer as a bad one"):
        read(jsonl(records))
