"""Chat templates, rendered in Jinja's sandbox with the names that transformers gives them."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from distnet.errors import Refused


class _GenerationTag(Extension):
    """Renders the body of ``{% generation %}``, with which some templates mark the answers."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def render(
    source: str,
    messages: Sequence[Mapping[str, Any]],
    variables: Mapping[str, Any],
    add_generation_prompt: bool,
) -> str:
    """Render a chat as ``apply_chat_template`` does, or raise `Refused` with the template's reason.

    Args:
        source: The template.
        messages: Each has a ``role`` and a ``content``.
        variables: Further names for the template, such as ``eos_token`` and ``tools``.
        add_generation_prompt: Whether to end with the text that opens an answer.
    """
    names = {"tools": None, "documents": None, **variables, "messages": messages}
    try:
        return _compiled(source).render(names, add_generation_prompt=add_generation_prompt)
    except (
        TemplateError,
        ArithmeticError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as e:
        raise Refused(f"The chat template fails on this chat: {e}") from e


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    # Jinja's own filter sorts keys and escapes HTML, which no model was trained on.
    sandbox.filters["tojson"] = _to_json
    sandbox.globals |= {"raise_exception": _raise, "strftime_now": _today}
    return sandbox.from_string(source)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _raise(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _today(pattern: str) -> str:
    return datetime.now().astimezone().strftime(pattern)
