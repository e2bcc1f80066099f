"""Parses YAML into nodes that keep their source location and their source text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor, SafeConstructor
from ruamel.yaml.error import YAMLError

from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.utils.files import read_text

MAX_SPEC_BYTES = 1_000_000
_QUOTED_TEXT_OR_TAB = re.compile(
    r"""(?P<quoted>(?<![^\s\[{,])(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\n]|'')*'))|\t"""
)


class Scalar(str):
    """The text of a number or a boolean. Its key decides the type, so that `007` can be a name."""

    parsed: bool | int | float


class _ScalarConstructor(RoundTripConstructor):
    def construct_typed_scalar(self, node: Any) -> Scalar:
        scalar = Scalar(node.value)
        scalar.parsed = SafeConstructor.yaml_constructors[node.tag](self, node)
        return scalar


for _tag in ("bool", "int", "float"):
    _ScalarConstructor.add_constructor(
        f"tag:yaml.org,2002:{_tag}", _ScalarConstructor.construct_typed_scalar
    )
_ScalarConstructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(frozen=True)
class Node:
    value: Any
    origin: str  # The file name, or the command-line option.
    line: int | None = None

    @property
    def location(self) -> str:
        return self.origin if self.line is None else f"{self.origin}, line {self.line}"

    @property
    def description(self) -> str:
        """The value as an error message shows it."""
        if self.is_list or self.is_mapping:
            return "a list" if self.is_list else "a mapping"
        if self.value is None:
            return "empty"
        return str(self.value) if isinstance(self.value, Scalar) else repr(self.value)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, CommentedMap)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, CommentedSeq)

    def create_error(self, message: str) -> UserError:
        return UserError(redact_credentials(f"{self.location}: {message}"))

    def iter_children(self) -> Iterator[tuple[str, "Node"]]:
        """Yields a mapping's values by key, or a list's by index."""
        container = self.value
        positions = getattr(container.lc, "data", None) or {}
        for key in container if self.is_mapping else range(len(container)):
            line = positions[key][0] + 1 if self.line and key in positions else self.line
            yield str(key), Node(container[key], self.origin, line)

    def list_entries(self, key: str) -> list[tuple[str, "Node"]]:
        """Returns the entries of a mapping, which may be empty. `key` names it in the error."""
        if self.value is None:
            return []
        if not self.is_mapping:
            raise self.create_error(f"{key} must hold settings. Write them as `{{KEY: VALUE}}`.")
        return list(self.iter_children())

    def list_items(self, key: str, example: str) -> list["Node"]:
        if not self.is_list:
            raise self.create_error(f"{key} must be a list, such as {example}.")
        return [item for _, item in self.iter_children()]


def _parse_yaml(text: str, origin: str, *, has_lines: bool) -> Node:
    yaml = YAML()
    yaml.Constructor = _ScalarConstructor
    try:
        return Node(yaml.load(text), origin, 1 if has_lines else None)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or error).split(" with value ")[0]
        hint = (
            "Keep one." if "duplicate" in problem else "Check the indentation, colons and brackets."
        )
        node = Node(None, origin, mark.line + 1 if mark and has_lines else None)
        raise node.create_error(f"is not valid YAML: {problem}. {hint}") from error
    except (ValueError, KeyError, RecursionError) as error:
        message = f"is not valid YAML: {error}. Put that value in quotes."
        raise Node(None, origin).create_error(message) from error


def read_document(path: Path) -> Node:
    """Reads a YAML file. YAML forbids tabs outside quotes, so those become spaces."""
    text = re.sub(
        r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), read_text(path, MAX_SPEC_BYTES)
    )
    text = _QUOTED_TEXT_OR_TAB.sub(lambda match: match["quoted"] or " ", text)
    return _parse_yaml(text, str(path), has_lines=True)


def decode_as_utf8(text: str) -> str:
    """Repairs an argument or a file name whose UTF-8 bytes were decoded in an ASCII locale."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def parse_assignment(assignment: str) -> tuple[str, Node]:
    """Parses `--set KEY=VALUE`. The node's location omits the value, which may be a secret."""
    key, separator, value = decode_as_utf8(assignment).partition("=")
    origin = redact_credentials(f"--set {key}")
    if not separator:
        raise UserError(f"{origin}: has no value. Write it as KEY=VALUE.")
    return key.strip(), _parse_yaml(value, origin, has_lines=False)


def format_yaml(document: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(document, text)
    return text.getvalue()
