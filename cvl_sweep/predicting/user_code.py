"""Imports a user's classes from a sweep's copy of their source."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cvl_sweep.spec.components import get_used_keys, load_component_class


@contextmanager
def import_from(directory: Path | None) -> Iterator[None]:
    """Makes the modules in `directory` shadow those of the same names, within the block.

    Modules that the process has already imported, which may be later versions, are restored after
    it. Without a directory, classes are imported as usual.
    """
    if directory is None:
        yield
        return
    import_path = str(directory.absolute())
    names = {entry.stem for entry in directory.iterdir() if entry.is_dir() or entry.suffix == ".py"}
    shadowed = _pop_modules(names)
    dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, import_path)
    try:
        yield
    finally:
        sys.path.remove(import_path)
        sys.dont_write_bytecode = dont_write_bytecode
        _pop_modules(names)
        sys.modules.update(shadowed)


def _pop_modules(top_level_names: set[str]) -> dict[str, Any]:
    load_component_class.cache_clear()
    get_used_keys.cache_clear()
    importlib.invalidate_caches()
    names = [name for name in list(sys.modules) if name.partition(".")[0] in top_level_names]
    return {name: sys.modules.pop(name) for name in names}
