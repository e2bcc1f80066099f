"""Argument checks that apply to every command."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer
from typer.core import TyperGroup, TyperOption

from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.utils.files import require_local_path

OUTPUT_OPTIONS = frozenset({"--out", "--export"})


class GuardedGroup(TyperGroup):
    """The root command. It checks a subcommand's raw arguments, and redacts usage errors."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _redact_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _redact_usage_errors():
            return super().invoke(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        resolved = super().resolve_command(ctx, args)
        _, command, arguments = resolved
        while isinstance(command, TyperGroup) and arguments:
            command, arguments = command.get_command(ctx, arguments[0]), arguments[1:]
        if command is not None and not ctx.resilient_parsing:
            _check_arguments(command, arguments)
        return resolved


@contextmanager
def _redact_usage_errors() -> Iterator[None]:
    try:
        yield
    except typer.TyperException as error:
        error.message = redact_credentials(error.message)
        raise


def _check_arguments(command: Any, arguments: list[str]) -> None:
    # A resilient parser leaves every other mistake for the command's own parser to report.
    parser = command.make_parser(typer.Context(command, resilient_parsing=True))
    values, _, parameters = parser.parse_args(list(arguments))
    annotations = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    for parameter, occurrence_count in Counter(parameters).items():
        if occurrence_count > 1 and _is_single_valued(parameter):
            raise UserError(
                f"{parameter.opts[0]} takes one value, and is given {occurrence_count} times. "
                "Keep one."
            )
        if _contains_path(annotations.get(parameter.name)) or OUTPUT_OPTIONS & {*parameter.opts}:
            for text in _iter_strings(values.get(parameter.name)):
                require_local_path(text)


def _is_single_valued(parameter: Any) -> bool:
    if not isinstance(parameter, TyperOption) or parameter.multiple or parameter.count:
        return False
    return not parameter.is_flag or bool(parameter.secondary_opts)


def _contains_path(annotation: Any) -> bool:
    return annotation is Path or any(map(_contains_path, get_args(annotation)))


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_strings(item)
