"""The `data` group of commands."""

import typer

from cvl_sweep.cli.data import extract, fetch, import_, inspect

app = typer.Typer(
    help="Build and inspect dataset stores.", no_args_is_help=True, rich_markup_mode=None
)
app.command("import")(import_.import_)
for command in (extract.extract, fetch.fetch, inspect.inspect):
    app.command()(command)
