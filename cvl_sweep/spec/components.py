"""The methods and models that a spec can name: a built-in one, or `package.module:name`."""

import ast
import inspect
import pkgutil
import sys
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cvl_sweep.errors import UserError
from cvl_sweep.spec import fields as setting_fields


class ComponentSpec(NamedTuple):
    """A built-in method or model.

    Attributes:
        path: Its class. The module imports torch, so only a process that trains imports it.
        version: Raised when a release changes what it computes, beyond rounding.
        uses: The fields of `ModelConfig` that a model reads. A method's keys are the fields of
            its settings class: see `load_settings_class`.
    """

    path: str
    version: int = 1
    uses: tuple[str, ...] = ()


_UPDN_KEYS = (
    *("backbone", "hidden", "embedding", "attention_dropout", "classifier_dropout"),
    *("weight_norm", "initial_bias"),
)
COMPONENTS = {
    "method": {
        "cvl": ComponentSpec("cvl_sweep.methods.cvl:Cvl"),
        "erm": ComponentSpec("cvl_sweep.methods.erm:Erm"),
        "rubi": ComponentSpec("cvl_sweep.methods.rubi:Rubi", version=2),
        "lmh": ComponentSpec("cvl_sweep.methods.lmh:Lmh"),
        "ssl": ComponentSpec("cvl_sweep.methods.ssl:Ssl", version=2),
        "mixup": ComponentSpec("cvl_sweep.methods.mixup:Mixup"),
    },
    "model": {
        "updn": ComponentSpec("cvl_sweep.models.updn:UpDn", uses=_UPDN_KEYS),
        "preresnet18": ComponentSpec("cvl_sweep.models.preresnet:PreResNet18", uses=("width",)),
    },
}
_BASE_CLASSES = {"method": "cvl_sweep.methods:Method", "model": "cvl_sweep.models:Model"}
_IMPORT_ROOT = Path(__file__).parents[2]


def is_custom(name: str) -> bool:
    return ":" in name


@cache
def load_settings_class(component: ComponentSpec) -> Any:
    """Returns the dataclass `<Class>Settings` from the component's file, or None if it has none.

    Importing that file would import torch, and delay every spec error by seconds. So only the
    class statement is executed, with the names of `spec.fields` in scope.
    """
    module_name, class_name = component.path.split(":")
    source_path = _IMPORT_ROOT.joinpath(*module_name.split(".")).with_suffix(".py")
    for statement in ast.parse(source_path.read_bytes()).body:
        if isinstance(statement, ast.ClassDef) and statement.name == f"{class_name}Settings":
            namespace = dict(vars(setting_fields))
            exec(compile(ast.Module([statement], []), source_path, "exec"), namespace)
            return namespace[statement.name]
    return None


def list_settings_classes(components: list[ComponentSpec]) -> list[Any]:
    return list(filter(None, map(load_settings_class, components)))


def list_builtin_bases(section: str, name: str) -> list[ComponentSpec]:
    """Returns the built-in component `name`, or those that a custom class inherits from."""
    if not is_custom(name):
        return [COMPONENTS[section][name]]
    bases = load_component_class(section, name).__mro__
    paths = {f"{base.__module__}:{base.__name__}" for base in bases}
    return [component for component in COMPONENTS[section].values() if component.path in paths]


def get_component_version(section: str, name: str) -> int:
    """Returns the version of a built-in method or model, without importing torch.

    Trials of different versions must not be compared. Release 0.1.0 has version 1 of each. A
    custom class has the highest version among the built-in classes that it inherits from.
    """
    return max((base.version for base in list_builtin_bases(section, name)), default=1)


@cache
def load_component_class(section: str, name: str) -> Any:
    """Imports a class. A custom module is sought on `sys.path`, then in the working directory."""
    if not is_custom(name):
        return pkgutil.resolve_name(COMPONENTS[section][name].path)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        custom_class = pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(
            f"{name} cannot be imported ({type(error).__name__}: {error}). "
            "Put its module in the working directory, or install it."
        ) from error
    base_class = pkgutil.resolve_name(_BASE_CLASSES[section])
    if not (isinstance(custom_class, type) and issubclass(custom_class, base_class)):
        base_name = _BASE_CLASSES[section].replace(":", ".")
        raise UserError(f"{name} is not a {section}. Make it a subclass of {base_name}.")
    return custom_class


def list_custom_arguments(section: str, name: str) -> list[str]:
    """Returns the names of a custom constructor's parameters after the two standard ones."""
    if not is_custom(name):
        return []
    return list(inspect.signature(load_component_class(section, name)).parameters)[2:]


@cache
def get_used_keys(section: str, name: str) -> frozenset[str]:
    """Returns the dotted keys of `section` that the component `name` reads.

    A custom class reads the keys of its built-in bases, its `uses`, and its own arguments.
    """
    bases = list_builtin_bases(section, name)
    keys = ["name", *(key for base in bases for key in base.uses)]
    for settings_class in list_settings_classes(bases):
        keys += [setting.name for setting in fields(settings_class)]
    if is_custom(name):
        keys += getattr(load_component_class(section, name), "uses", ())
        keys += [f"args.{argument}" for argument in list_custom_arguments(section, name)]
    return frozenset(f"{section}.{key}" for key in keys)


def build_component(section: str, config: Any, task_or_sizes: Any) -> Any:
    """Instantiates the method or model that `config`, a section of a `TrialConfig`, names."""
    accepted = list_custom_arguments(section, config.name)
    arguments = {name: value for name, value in config.args.items() if name in accepted}
    return load_component_class(section, config.name)(config, task_or_sizes, **arguments)
