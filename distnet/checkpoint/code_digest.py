"""Digests of Python source: distnet's own, and the user's without the libraries it imports."""

from __future__ import annotations

import ast
import csv
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from distnet.config.loading import PACKAGE
from distnet.config.user_code import module_name
from distnet.formats.networks import is_network

TRACING_PACKAGES = "formats", "functions", "graph", "models", "nn", "core", "pytorch"
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@functools.cache
def own_code() -> str:
    """Digest the parts of distnet that determine a traced graph."""
    files = sorted(x for package in TRACING_PACKAGES for x in (PACKAGE / package).rglob("*.py"))
    return digest_of(*(file.read_bytes() for file in files))


def users_code(modules: set[str], file: Path | None) -> str:
    """Digest the source of ``file``, of ``modules``, and of the user's files that they import."""
    if file and is_network(file):
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()[:16]
    pending = modules | ({module_name(file)} if file else set())
    seen, digests = set(pending), []
    while pending:
        module = sys.modules.get(pending.pop())
        path = Path(getattr(module, "__file__", None) or "")
        if module is None or path.suffix != ".py" or (path != file and _is_installed(path)):
            continue
        # A script may have been edited or removed since it was started.
        with suppress(OSError, SyntaxError):
            tree = ast.parse(path.read_bytes())
            found = set(_imported(tree, module.__package__)) - seen
            pending, seen = pending | found, seen | found
            digests.append(digest_of(_without_docstrings(tree)))
    return digest_of(sorted(digests))


def _is_installed(path: Path) -> bool:
    """Whether ``path`` belongs to a library. Following PyTorch's imports would take a minute.

    A cluster's environment modules and ``pip install --target`` put libraries on ``PYTHONPATH``.
    """
    if path.is_relative_to(PACKAGE) or path.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    if not LIBRARY_FOLDERS.isdisjoint(path.parts):
        return True
    return any(path.relative_to(x).as_posix() in _installed_in(x) for x in path.parents)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """The relative paths of the files that pip has recorded as installed in ``folder``."""
    found = importlib.metadata.distributions(path=[str(folder)])
    records = (csv.reader((x.read_text("RECORD") or "").splitlines()) for x in found)
    return {row[0] for record in records for row in record if row}


def _imported(tree: ast.AST, package: str | None) -> Iterator[str]:
    """The names of the modules that ``tree`` may import."""
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and (package or not statement.level):
            relative = "." * statement.level + (statement.module or "")
            parent = importlib.util.resolve_name(relative, package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in statement.names))


def _without_docstrings(tree: ast.AST) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return ast.unparse(tree)


def digest_of(*parts: object) -> str:
    """A short hash of bytes, and of other values by their ``repr``."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:16]
