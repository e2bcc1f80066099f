"""`init`: copies a bundled spec."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import read_text, write_text
from cvl_sweep.utils.ownership import OutputWriter

_SCHEMA_NAME = "cvl-sweep.schema.json"


def init(
    name: Annotated[str, typer.Argument(help="A bundled spec.")] = "vqacp",
    output_path: Annotated[Path | None, typer.Option("--out", help="[default: NAME.yaml]")] = None,
) -> None:
    """Copy a bundled spec, with a JSON Schema from which editors complete it.

    \b
    cvl-sweep init baselines
    """
    from cvl_sweep.spec.loading.bundled import get_bundled_spec
    from cvl_sweep.spec.loading.schema import build_spec_schema

    text, output_path = read_text(get_bundled_spec(name)), output_path or Path(f"{name}.yaml")
    if output_path.exists():
        raise UserError(f"{output_path}: already exists. Remove it, or choose another --out.")
    writer, schema_path = OutputWriter(), output_path.with_name(_SCHEMA_NAME)
    suffix_number = 1
    while schema_path == output_path or not writer.is_replaceable(schema_path):
        suffix_number += 1
        schema_path = output_path.with_name(f"cvl-sweep-{suffix_number}.schema.json")
    writer.write_files({schema_path: json.dumps(build_spec_schema())})
    # Not recorded as an output: a spec is the user's from now on, even before it is edited.
    write_text(output_path, f"# yaml-language-server: $schema={schema_path.name}\n{text}")
    command = shlex.join(["cvl-sweep", "run", str(output_path), "--dry-run"])
    print(f"Wrote {output_path} and {schema_path.name}. Try: {command}")
