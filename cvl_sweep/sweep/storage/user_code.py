"""Versions the code that trials run, and copies custom classes into the sweep's directory.

Workers import from the top of `code/`. Each version also stays in `code/version-HASH/`, so that a
trial's weights can always be used with the code that trained them.
"""

import hashlib
import json
import shutil
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cvl_sweep.results.record import INITIAL_VERSION, Record
from cvl_sweep.spec.components import COMPONENTS, get_component_version, is_custom
from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import ERM
from cvl_sweep.utils.files import make_directory
from cvl_sweep.utils.source_digest import (
    INSTALLED_ROOTS,
    compute_class_digest,
    compute_source_digest,
    find_import_root,
)

_COPY_PREFIX = "version-"  # No module can have such a name.


@dataclass(frozen=True)
class CodeVersions:
    """The version of each method and model that a spec can train, by name."""

    versions: Mapping[str, str]

    @classmethod
    def from_spec(cls, spec: Spec) -> "CodeVersions":
        versions = {ERM: str(get_component_version("method", ERM))}
        for section in COMPONENTS:
            for name in spec.list_values(f"{section}.name"):
                version = str(get_component_version(section, name))
                versions[name] = (
                    f"{version}-{compute_class_digest(name)}" if is_custom(name) else version
                )
        return cls(versions)

    @classmethod
    def from_unversioned_copy(cls, names: Collection[str], code_directory: Path) -> "CodeVersions":
        """Returns the versions of the custom classes of a format 1 sweep, from its `code/`."""
        digests = {
            name: compute_source_digest(code_directory, name) or compute_class_digest(name)
            for name in filter(is_custom, names)
        }
        return cls({name: f"{INITIAL_VERSION}-{digest}" for name, digest in digests.items()})

    @cached_property
    def copy_name(self) -> str | None:
        """The subdirectory of `code/` for these versions; None if no class is copied."""
        custom = sorted(item for item in self.versions.items() if is_custom(item[0]))
        if not _list_copied_roots([name for name, _ in custom]):
            return None
        return _COPY_PREFIX + hashlib.sha256(json.dumps(custom).encode()).hexdigest()[:12]

    def get_versions(self, settings: Settings) -> dict[str, str]:
        return {section: self.versions[str(settings[f"{section}.name"])] for section in COMPONENTS}

    def has_components(self, record: Record) -> bool:
        return all(record.settings[f"{section}.name"] in self.versions for section in COMPONENTS)

    def describe_change(self, record: Record) -> str | None:
        """Returns why the trial's code is not the code that would run now, if it is not."""
        for section in COMPONENTS:
            name = str(record.settings[f"{section}.name"])
            if name not in self.versions:
                return f"the spec no longer has the {section} {name}"
            if record.versions[section] != self.versions[name]:
                return f"it ran another version of the {section} {name}"
        return None

    def copy_sources(self, code_directory: Path) -> None:
        """Copies each custom class's module, with the modules that it imported from beside it."""
        roots = _list_copied_roots(list(filter(is_custom, self.versions)))
        if self.copy_name is None or code_directory.absolute() in roots:
            return
        for path in code_directory.glob("*"):
            if path.is_file():
                path.unlink()
            elif not path.name.startswith(_COPY_PREFIX):
                shutil.rmtree(path)
        for name in [name for name in sys.modules if name.isidentifier() and name != "cvl_sweep"]:
            if (root := find_import_root(name)) is None or root not in roots:
                continue
            for path in _list_source_files(name):
                for destination in (code_directory, code_directory / self.copy_name):
                    make_directory((destination / path.relative_to(root)).parent)
                    shutil.copyfile(path, destination / path.relative_to(root))


def archive_unversioned_copy(code_directory: Path) -> str | None:
    """Keeps the `code/` of a format 1 sweep as a version, and returns that version's name."""
    if not code_directory.is_dir():
        return None
    name = f"{_COPY_PREFIX}initial"
    ignore = shutil.ignore_patterns(f"{_COPY_PREFIX}*", "__pycache__")
    shutil.copytree(code_directory, code_directory / name, ignore=ignore, dirs_exist_ok=True)
    return name


def _list_source_files(module_name: str) -> list[Path]:
    attributes = vars(sys.modules[module_name])
    if directory := next(iter(attributes.get("__path__", ())), None):
        return list(Path(directory).rglob("*.py"))
    return [Path(attributes["__file__"])]


def _list_copied_roots(class_paths: Collection[str]) -> set[Path]:
    """An installed package is not copied: like any library, it must be on every node."""
    roots = (find_import_root(path) for path in class_paths)
    return set(filter(None, roots)) - INSTALLED_ROOTS
