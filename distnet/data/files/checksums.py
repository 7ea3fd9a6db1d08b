"""Checksums of all that a source holds, for the fingerprint of a run's data."""

import zlib

from distnet.data.dataset import RANDOM
from distnet.data.files.hashing import hash_files, hash_samples, hash_texts
from distnet.data.files.identity import Identities, are_quick_to_hash, is_quick_to_hash, is_random
from distnet.data.files.source import Recipe, Source
from distnet.graph.node import Array


def checksums_of(
    source: Source, found: Identities, recipe: Recipe, has_masks: bool
) -> dict[str, str]:
    """The checksums that `Dataset` lists, as far as they are quick to get."""
    checksums = {"classes": _checksum(hash_texts([source.classes or ()]))}
    files = source.files()
    if source.is_computed and is_random(source.inputs(recipe)):
        names = {"names": _checksum(found.keys)} if files else {}
        return checksums | names | {"inputs": RANDOM, "masks": RANDOM}
    if found.method in ("content", "occurrence"):
        checksums["inputs"] = _checksum(found.keys)
    elif found.method == "name":
        checksums["names"] = _checksum(found.keys)
    elif files and are_quick_to_hash(files):
        checksums["inputs"] = _checksum(hash_files(files))
    if has_masks and files:
        if (masks := source.files(masks=True)) and are_quick_to_hash(masks):
            checksums["masks"] = _checksum(hash_files(masks))
    elif has_masks and is_quick_to_hash(source, source.masks(recipe)):
        checksums["masks"] = _checksum(hash_samples(source.masks(recipe)))
    return checksums


def _checksum(hashes: Array) -> str:
    return f"{zlib.crc32(hashes.tobytes()):08x}"
