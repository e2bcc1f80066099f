"""The checks and the error handling that every command shares."""

import os
import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvl_sweep import api
from cvl_sweep.errors import UserError, redact_credentials
from tests.processes import list_options, run_command


def test_every_single_valued_option_is_refused_when_repeated(cli):
    options = [item for item in list_options() if not (item[1].multiple or item[1].is_flag)]
    assert len(options) > 30
    for command, option in options:
        arguments = [option.opts[0], *["1"] * option.nargs]
        assert cli(*command.split(), *arguments, *arguments).assert_refused(
            option.opts[0], "2 times"
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://me:p@ss/word@db:5432/mlflow", "postgresql://db:5432/mlflow"),
        ("https://token@host/x", "https://host/x"),
        ("s3:/KEY:SECRET@bucket/x", "s3:/bucket/x"),
        (
            "at postgresql://db/m?password=a@b&sslmode=require is",
            "at postgresql://db/m?sslmode=require is",
        ),
        ("s3://b/x?X-Amz-Signature=1&secret_key=2: is missing.", "s3://b/x: is missing."),
        ("--set method.args.api_key=abc", "--set method.args.api_key=***"),
        ("http://host:80/a@b", None),
        ("file:///home/a@b/store", None),
        ("s3://b/x?endpoint_override=h:9000&scheme=http", None),
        ("--set model.args.max_tokens=5 KEY=VALUE", None),
    ],
)
def test_redaction_removes_only_credentials(text, expected):
    assert redact_credentials(text) == (expected or text)


@given(st.text("abcXYZ019+/=%@:", max_size=12))
def test_redaction_removes_any_password(suffix):
    for uri in (f"s3://key:hunter{suffix}@host/x", f"http://host/x?a=1&password=hunter{suffix}"):
        assert "hunter" not in redact_credentials(f"Error: {uri} failed")


@pytest.mark.parametrize(
    "command",
    [
        "run vqacp --set dat=s3://KEY:SECRET@bucket/x",
        "run vqacp --set data=nope://KEY:SECRET@bucket/x?password=SECRET",
        "run vqacp s3://KEY:SECRET@bucket/x",
        "predict . --top s3://KEY:SECRET@bucket/x",
        "status s3://KEY:SECRET@bucket/x",
        "s3://KEY:SECRET@bucket/x",
    ],
)
def test_error_message_has_no_credentials(cli, command):
    outcome = cli(*command.split())
    assert outcome.assert_refused()
    assert "SECRET" not in outcome.out + outcome.err


def test_unexpected_traceback_has_no_credentials(cli, monkeypatch):
    uri = "s3://KEY:SECRET@bucket/x"

    def raise_error(name):
        raise ValueError(uri)

    monkeypatch.setattr("cvl_sweep.spec.loading.bundled.get_bundled_spec", raise_error)
    outcome = cli("init")
    assert (outcome.code, outcome.err.splitlines()[-1]) == (1, "ValueError: s3://bucket/x")


def test_api_error_and_its_cause_have_no_credentials():
    overrides = ["data=nope://KEY:SECRET@bucket/x"]
    with pytest.raises(UserError) as raised:
        api.outline(api.load_spec("vqacp", overrides=overrides))
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))


def test_output_survives_ascii_locale():
    environment = {**os.environ, "LC_ALL": "C", "PYTHONIOENCODING": "ascii:strict"}
    assert r"caf\xe9.yaml" in run_command("init", "--out", "café.yaml", env=environment).stdout


def test_init_keeps_schema_file_of_user(cli):
    schema_path = Path("cvl-sweep.schema.json")
    schema_path.write_text("the user's")
    for name in ("vqacp", "baselines"):
        assert cli("init", name).code == 0
        assert "$schema=cvl-sweep-2.schema.json\n" in Path(f"{name}.yaml").read_text()
    assert schema_path.read_text() == "the user's"
    assert "properties" in Path("cvl-sweep-2.schema.json").read_text()


def test_printed_command_is_shell_quoted(cli):
    assert "cvl-sweep run 'my spec.yaml' --dry-run" in cli("init", "--out", "my spec.yaml").out
