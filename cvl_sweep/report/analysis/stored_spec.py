"""The `spec.yaml` of a sweep or a trial, read without importing the classes that it names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvl_sweep.results.directory import SPEC
from cvl_sweep.spec.loading.document import Scalar, read_document


@dataclass(frozen=True)
class StoredSpec:
    """A stored spec.

    Attributes:
        settings: Every fixed value by dotted key, those of `variants` included.
        search: Each searched key's list of values, or its range as a mapping.
        variants: The `variants` section as it is written.
    """

    settings: dict[str, Any]
    search: dict[str, Any]
    variants: dict[str, Any]


def read_stored_spec(directory: Path) -> StoredSpec:
    """Returns an empty spec if the directory has none."""
    if not (directory / SPEC).exists():
        return StoredSpec({}, {}, {})
    document = _convert_to_builtins(read_document(directory / SPEC).value)
    search = document.pop("search", None) or {}
    return StoredSpec(dict(_flatten(document)), search, document.get("variants") or {})


def _convert_to_builtins(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_to_builtins, value))
    return value.parsed if isinstance(value, Scalar) else value


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
