"""The keys of a spec. Pydantic validates each value against its setting's annotation."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from cvl_sweep.errors import find_closest_match
from cvl_sweep.spec.components import COMPONENTS, list_custom_arguments, load_component_class
from cvl_sweep.spec.config import ARGS, PRETRAINED_BACKBONE_PATTERN, TRIAL_SECTIONS, Value
from cvl_sweep.spec.loading.document import Node, Scalar
from cvl_sweep.spec.sweep_config import NONE, SECTIONS

ARGUMENT = re.compile(rf"(model|method)\.{ARGS}\.[A-Za-z_]\w*")
_TYPE_NAMES = {
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "boolean": "true or false",
}
_LIMIT_NAMES = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_FORBIDDEN_METRICS = {
    "test/": "choosing by test data makes the test meaningless",
    "bound/": "choosing by calibration data voids the bounds",
}
_SELECTION_KEYS = ("sweep.objective", "a key of sweep.constraints")


@dataclass(frozen=True)
class Rule:
    """The type of one key: a union of `members`, whose numbers obey pydantic's `limits`."""

    members: tuple[Any, ...]
    limits: Mapping[str, float] | None = None

    @classmethod
    def from_annotation(cls, annotation: Any, limits: Mapping[str, float] | None = None) -> "Rule":
        is_union = get_origin(annotation) in (Union, UnionType)
        return cls(get_args(annotation) if is_union else (annotation,), limits)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        options: dict[str, Any] = dict(self.limits or {})
        numbers = {
            int: Annotated[int, Field(**options)],
            float: Annotated[float, Field(allow_inf_nan=False, **options)],
        }
        members = tuple(numbers.get(member, member) for member in self.members)
        annotation: Any = Union[members]  # noqa: UP007 (built at run time)
        return TypeAdapter(annotation)

    @property
    def words(self) -> list[str]:
        literals = (member for member in self.members if get_origin(member) is Literal)
        return [word for literal in literals for word in get_args(literal) if isinstance(word, str)]

    @property
    def is_numeric(self) -> bool:
        return int in self.members or float in self.members

    def __str__(self) -> str:
        schema = self.adapter.json_schema()
        return " or ".join(map(_describe_schema, schema.get("anyOf", [schema])))

    def validate(self, key: str, node: Node) -> Value:
        value = node.value
        candidates: list[Value] = []
        if isinstance(value, Scalar):
            is_bool = isinstance(value.parsed, bool)
            is_literal = any(value.parsed in get_args(member) for member in self.members)
            if bool in self.members or (not is_bool and (self.is_numeric or is_literal)):
                candidates.append(value.parsed)
        if isinstance(value, str):
            word = value.strip().lower()
            candidates.append(word if word in self.words else str(value))
        for candidate in candidates:
            with suppress(ValidationError):
                return self.adapter.validate_python(candidate)
        hint = self._suggest_fix(key, node)
        raise node.create_error(f"{key} is {node.description}, but must be {self}.{hint}")

    def _suggest_fix(self, key: str, node: Node) -> str:
        if node.is_list or node.is_mapping:
            return f" To try several values, set search.{key}." if is_trial_key(key) else ""
        text = str(node.value)
        for prefix, reason in _FORBIDDEN_METRICS.items():
            if key in _SELECTION_KEYS and text.lower().startswith(prefix):
                return f" Only validation may choose: {reason}."
        if self.is_numeric and "," in text:
            return " Write numbers with a decimal point and no commas."
        match = find_closest_match(text, self.words)
        return f" Did you mean {match}?" if match else ""


def _describe_schema(schema: dict[str, Any]) -> str:
    if "enum" in schema or "const" in schema:
        return " or ".join(map(str, schema.get("enum") or [schema["const"]]))
    limits = [
        f"{text} {schema[name]:,.15g}" for name, text in _LIMIT_NAMES.items() if name in schema
    ]
    return f"{schema.get('title') or _TYPE_NAMES[schema['type']]} {' and '.join(limits)}".strip()


def _define_text_rule(pattern: str, title: str, words: Sequence[str]) -> Rule:
    return Rule((Literal[tuple(words)], Annotated[str, Field(pattern=pattern, title=title)]))


_CLASS_PATH = r"^[A-Za-z_][\w.]*:[A-Za-z_][\w.]*$"
_DURATION = _define_text_rule(
    r"^\d*\.?\d*[1-9]\d*(\.0*)? ?[smhd]$", "a time (90m, 12h, 2d)", [NONE]
)
_UNTYPED_ARGUMENT = Rule((bool, int, float, str))
RULES = {
    "name": Rule((str,)),
    "data": Rule((str,)),
    "data_fingerprint": Rule((str,)),
    **{
        f"{section}.{setting.name}": Rule.from_annotation(setting.type, setting.metadata)
        for section, config_class in SECTIONS.items()
        for setting in fields(config_class)
        if setting.name != ARGS
    },
    **{
        f"{section}.name": _define_text_rule(_CLASS_PATH, "package.module:name", list(components))
        for section, components in COMPONENTS.items()
    },
    "model.backbone": _define_text_rule(
        PRETRAINED_BACKBONE_PATTERN, "a pretrained encoder (owner/name)", ["gru", "lstm"]
    ),
    "sweep.time_limit": _DURATION,
    "sweep.time_budget": _DURATION,
    "resources.hang_limit": _DURATION,
}


def is_trial_key(key: str) -> bool:
    return key.partition(".")[0] in TRIAL_SECTIONS


TRIAL_KEYS = list(filter(is_trial_key, RULES))


def build_argument_rules(section: str, name: str) -> dict[str, Rule]:
    """Types each argument of a custom class by its annotation, or else by its default."""
    component_class = load_component_class(section, name)
    parameters = inspect.signature(component_class).parameters
    with suppress(NameError, AttributeError):  # A name may be imported only for type checking.
        parameters = inspect.signature(component_class, eval_str=True).parameters
    rules = {}
    for argument in list_custom_arguments(section, name):
        parameter = parameters[argument]
        annotation = parameter.annotation
        if annotation is parameter.empty:  # Python code often writes 2 for 2.0.
            annotation = int | float if type(parameter.default) is int else type(parameter.default)
        members = tuple(
            member
            for member in Rule.from_annotation(annotation).members
            if member in _UNTYPED_ARGUMENT.members or get_origin(member) is Literal
        )
        rules[f"{section}.{ARGS}.{argument}"] = Rule(members) if members else _UNTYPED_ARGUMENT
    return rules


def resolve_key(key: str, node: Node, known_keys: Sequence[str]) -> str:
    """Returns the known key that equals `key` apart from letter case."""
    for candidate in known_keys:
        if candidate.lower() == key.lower():
            return candidate
    suffix = key.lower().rpartition(".")[2]
    namesakes = [known for known in known_keys if known.lower().rpartition(".")[2] == suffix]
    match = (
        find_closest_match(key, namesakes)
        or next(iter(namesakes), None)
        or find_closest_match(key, known_keys)
    )
    hint = f"Did you mean {match}?" if match else f"The keys here are {', '.join(known_keys)}."
    raise node.create_error(f"unknown key {key}. {hint}")
