"""Locates the specs that are distributed with the package."""

from pathlib import Path

from cvl_sweep.errors import UserError, find_closest_match

_PACKAGE = Path(__file__).parents[2]


def list_bundled_specs() -> dict[str, Path]:
    """Returns paths by name. A wheel has them inside the package, and a checkout beside it."""
    directories = (_PACKAGE.parent / "search_spaces", _PACKAGE / "search_spaces")
    return {
        path.stem: path for directory in directories for path in sorted(directory.glob("*.yaml"))
    }


def get_bundled_spec(name: str) -> Path:
    specs = list_bundled_specs()
    if name not in specs:
        match = find_closest_match(name, specs)
        hint = f"Did you mean {match}?" if match else f"Choose one of {', '.join(specs)}."
        raise UserError(f"{name}: is neither a file nor a bundled spec. {hint}")
    return specs[name]


def find_spec(path: Path) -> Path:
    """Returns `path`, or the bundled spec if `path` is a bare name that is not a file."""
    return get_bundled_spec(str(path)) if str(path) == path.stem and not path.is_file() else path
