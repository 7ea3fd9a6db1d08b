"""What a saved model records of the repository that it started from, and finding that again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from distnet.errors import Refused
from distnet.formats import hub

if TYPE_CHECKING:
    from distnet.huggingface.repository import Repository


def record_of(repository: Repository, *, is_base: bool) -> dict[str, Any]:
    """The entry for a model's description. A file of adapters alone needs it as its base."""
    base = {"base": repository.shards.fingerprint()} if is_base else {}
    return {"origin": {"files": repository.files, "commit": repository.commit, **base}}


def needs_base(description: Mapping[str, Any] | None) -> bool:
    """Whether the file that has this description holds only what LoRA has trained."""
    record = (description or {}).get("origin")
    return isinstance(record, Mapping) and "base" in record


def recorded_repository(description: Mapping[str, Any], name: str) -> Repository | None:
    """The repository as the file ``name`` has recorded it. Nothing else is read."""
    if "origin" not in description:
        return None
    from distnet.huggingface.repository import Repository

    try:
        record = description["origin"]
        files = {file: dict(record["files"][file]) for file in (hub.CONFIG, *record["files"])}
        return Repository(str(description["model"]["name"]), files, record["commit"])
    except (KeyError, TypeError, ValueError) as error:
        raise Refused(f"{name} is damaged: its description cannot be read.") from error


def checked_base(recorded: Repository, place: str, fingerprint: str, name: str) -> Repository:
    """The repository at ``place``, which has to hold the weights that ``name`` was trained on."""
    commit = recorded.commit if place == recorded.source else None
    base = replace(recorded, source=place, commit=commit)
    advice = "Give the place of the original with --model."
    try:
        found = base.shards.fingerprint()
    except Refused as refusal:
        raise Refused(f"{name} holds only LoRA's adapters, and {refusal}\n{advice}") from refusal
    if found != fingerprint:
        raise Refused(f"{place} has other weights than those that {name} has adapted. {advice}")
    return base
