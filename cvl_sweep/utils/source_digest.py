"""Hashes a custom class together with the definitions that it uses, without importing it.

Comments, docstrings, formatting and the module's unrelated definitions do not count, so editing
one method leaves the version of another in the same file unchanged.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

INSTALLED_ROOTS = {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}
_WHOLE_MODULE = "*"
_Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
_Import = ast.Import | ast.ImportFrom
_Reference = tuple[str, str]  # A module, and a name that it defines.


def find_import_root(path: str) -> Path | None:
    """Returns the entry of `sys.path` that holds an imported module, or `package.module:name`."""
    module = sys.modules.get(path.partition(":")[0].partition(".")[0])
    attributes = getattr(module, "__dict__", {})
    location = next(iter(attributes.get("__path__", ())), None) or attributes.get("__file__")
    return Path(location).parent if location else None


def compute_class_digest(class_path: str) -> str:
    """Returns the digest of an imported `package.module:name`, or `unknown` without its source."""
    root = find_import_root(class_path)
    return (compute_source_digest(root, class_path) if root else None) or "unknown"


def compute_source_digest(root: Path, class_path: str) -> str | None:
    """Returns the digest of `package.module:name`, or None if `root` lacks that module.

    It follows imports of the modules under `root`; among installed ones, only of its own package.
    """
    module, _, name = class_path.partition(":")
    if _find_module_file(root, module) is None:
        return None
    package = module.partition(".")[0]
    pending, visited, sources = [(module, name.partition(".")[0])], set(), set()
    statements: dict[Path, list[ast.stmt]] = {}
    while pending:
        module, name = reference = pending.pop()
        top_level = module.partition(".")[0]
        is_foreign = top_level == "cvl_sweep" or (root in INSTALLED_ROOTS and top_level != package)
        if reference in visited or is_foreign or not (path := _find_module_file(root, module)):
            continue
        visited.add(reference)
        if path not in statements:
            statements[path] = ast.parse(path.read_bytes()).body
        parent = module if path.stem == "__init__" else module.rpartition(".")[0]
        for statement in statements[path]:
            if isinstance(statement, _Import):
                for target in _iter_imports(statement, parent, name):
                    sources.add(":".join(target))
                    pending.append(target)
            elif _defines_name(statement, name):
                sources.add(_format_without_docstrings(statement))
                pending += _iter_references(statement, module, parent)
    return hashlib.sha256("\n".join(sorted(sources)).encode()).hexdigest()[:12]


def _find_module_file(root: Path, module: str) -> Path | None:
    base = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (base / "__init__.py", base.with_suffix(".py"))), None)


def _iter_imports(statement: _Import, package: str, name: str) -> Iterator[_Reference]:
    """Yields what `statement` may bind to `name`."""
    for alias in statement.names:
        bound_name = alias.asname or alias.name.partition(".")[0]
        if name not in (bound_name, _WHOLE_MODULE) and alias.name != "*":
            continue
        if isinstance(statement, ast.Import):
            yield alias.name, _WHOLE_MODULE
        elif package or not statement.level:
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            yield module, name if alias.name == "*" else alias.name
            yield f"{module}.{alias.name}", _WHOLE_MODULE  # The name may be a submodule.


def _defines_name(statement: ast.stmt, name: str) -> bool:
    """Whether a top-level statement binds `name`, or assigns to an attribute or an item of it."""
    if isinstance(statement, _Definition):
        return name in (statement.name, _WHOLE_MODULE)
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return False
    for node in ast.walk(statement):
        if isinstance(node, _Definition | ast.alias):
            bound_name = getattr(node, "asname", None) or node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            bound_name = ast.unparse(node).partition("[")[0]
        else:
            continue
        if name in (bound_name.partition(".")[0], _WHOLE_MODULE):
            return True
    return False


def _iter_references(statement: ast.stmt, module: str, package: str) -> Iterator[_Reference]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, _Import):
            yield from _iter_imports(node, package, _WHOLE_MODULE)


def _format_without_docstrings(statement: ast.stmt) -> str:
    for node in ast.walk(statement):
        if isinstance(node, _Definition) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(statement)
