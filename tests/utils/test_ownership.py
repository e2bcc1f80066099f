"""No command replaces a file that cvl-sweep did not write."""

import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from cvl_sweep.cli.guards import OUTPUT_OPTIONS
from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import UserError
from cvl_sweep.sweep.storage.journal import Journal
from cvl_sweep.tracking.client import connect
from cvl_sweep.tracking.location import build_sqlite_uri
from cvl_sweep.utils.ownership import OutputWriter
from tests.processes import list_options
from tests.released.archive import extract_project
from tests.samples import generate_regions, generate_vqa_records, write_regions, write_vqa

SWEEP = "sweeps/finished"
USER_FILES = [
    *("code/model.py", "report.html", "epochs.parquet", "model.safetensors", ".tmp-notes"),
    *("checkpoint.safetensors", "trials.tex", "results.json", "journal.jsonl", "epochs.json"),
]


@pytest.fixture(autouse=True)
def _create_project(tmp_path):
    extract_project(tmp_path)
    for path in (Path("user_files", name) for name in USER_FILES):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(f"The user's {path}")
    write_vqa("extra", *generate_vqa_records(range(3)))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


FEATURES = "--features data/tiny"
# Each command's arguments, and the inputs among them. MIRROR stands for the test's server.
COMMANDS = {
    "run": ("finished.yaml", ["finished.yaml", "data/tiny"]),
    "train": ("finished.yaml", ["finished.yaml", "data/tiny", SWEEP]),
    "init": ("vqacp", []),
    "report": (SWEEP, [f"{SWEEP}/trials.parquet"]),
    "predict": (
        f"{SWEEP} --questions extra_q.json",
        ["extra_q.json", "data/tiny/dataset.json", f"{SWEEP}/trials/1/model.safetensors"],
    ),
    "data import": (f"--train extra_q.json extra_a.json {FEATURES}", ["extra_q.json", "data/tiny"]),
    "data extract": ("user_files", ["user_files/model.safetensors"]),
    "data fetch": ("vqacp-v2 --yes --mirror MIRROR", []),
}
INPUT_OPTIONS = {
    *("--questions", "--images", "--annotations", "--predictions", "--features", "--glove"),
    "--data",
    *("--train", "--test", "--table", "--cifar", "--eval", "--eval-questions", "--eval-ids"),
}


def list_output_options():
    """A new option that takes a path counts as an output until it is added to INPUT_OPTIONS."""
    return [
        (command, option.opts[0])
        for command, option in list_options()
        if option.opts[0] in OUTPUT_OPTIONS
        or (option.type_descriptor.is_path and option.opts[0] not in INPUT_OPTIONS)
    ]


@pytest.fixture
def mirror_url():
    """A server that has no files."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("command", "option"), list_output_options())
def test_output_option_leaves_every_file_intact(cli, mirror_url, command, option):
    arguments, inputs = COMMANDS[command]
    prefix = [*command.split(), *arguments.replace("MIRROR", mirror_url).split()]
    prefix += ["--figures", "svg"] if option == "--export" else []
    has_overwrite = (command, "--overwrite") in [
        (name, item.opts[0]) for name, item in list_options()
    ]
    cases = [[path] for path in ("user_files", "user_files/results.json")]
    for path in (*inputs, "sweeps/interrupted/journal.jsonl"):
        cases.append([path, "--overwrite"] if has_overwrite else [path])
    expected = read_all_files()
    for case in cases:
        outcome = cli(*prefix, option, *case)
        assert "Traceback" not in outcome.err, case
        assert "Usage:" not in outcome.err, case
        assert expected.items() <= read_all_files().items(), case
    assert cli(*prefix, option, "s3://bucket/x").assert_refused("s3://bucket/x: is a URI")
    assert not Path("s3:").exists()


def test_earlier_output_is_replaced_until_it_is_edited(cli):
    for _ in range(2):
        assert cli("predict", SWEEP).code == 0
    Path("predictions.json").write_text("[]")
    assert cli("predict", SWEEP).assert_refused("predictions.json", "--overwrite")
    assert cli("predict", SWEEP, "--overwrite").code == 0
    assert Path("predictions.json").read_text() != "[]"


def test_export_runs_twice(cli):
    for _ in range(2):
        assert cli("report", SWEEP, "--export", "paper", "--figures", "svg").code == 0


def test_earlier_output_is_protected_when_it_is_an_input():
    path = Path("answers.json")
    OutputWriter().write_files({path: "first"})
    with pytest.raises(UserError, match="is an input"):
        OutputWriter([path.absolute()], overwrite=True).write_files({path: "second"})


@pytest.mark.parametrize("kept_line_count", [0, 2, 5])
def test_truncated_journal_never_overwrites_trials(cli, kept_line_count):
    journal = Path(SWEEP, "journal.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(True)[:kept_line_count]))
    expected = read_all_files()
    assert cli("run", "finished.yaml").assert_refused("journal")
    assert read_all_files() == expected


def test_blank_journal_lines_are_ignored():
    path = Path(SWEEP, "journal.jsonl")
    expected = Journal(path).records
    path.write_text(path.read_text().replace("\n", "\n\n", 1) + "\n")
    Journal(path).set_metadata(Journal(path).metadata | {"edited": True})
    assert Journal(path).records == expected


def test_store_survives_rewriting_its_feature_file(cli):
    files = write_vqa("train", *generate_vqa_records(range(80)))
    write_regions("f.h5", generate_regions(range(80)))
    assert (
        cli("data", "import", "--train", *files, "--features", "f.h5", "--out", "store").code == 0
    )
    shutil.copyfile("user_files/results.json", "f.h5")
    Store.open(Path("store")).verify()


@pytest.mark.parametrize("has_only_sweeps", [False, True])
def test_older_mlflow_store_is_migrated_only_if_it_has_only_sweeps(has_only_sweeps):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base
    from sqlalchemy import create_engine

    database = Path("older.db")
    uri = build_sqlite_uri(database)
    Base.metadata.create_all(create_engine(uri))
    command.upgrade(_get_alembic_config(uri), "4465047574b1")  # An MLflow 2 schema.
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "INSERT INTO experiments (experiment_id, name, lifecycle_stage, artifact_location) "
            "VALUES (1, 'old', 'active', 's3://bucket/old')"
        )
        key = "mlflow.sharedViewState.cvl-sweep" if has_only_sweeps else "other"
        connection.execute("INSERT INTO experiment_tags VALUES (?, '{}', 1)", [key])
        expected = list(connection.iterdump())
    if has_only_sweeps:
        assert connect(uri).get_experiment_by_name("old")
        database = Path("older.db.4465047574b1.backup")
    else:
        with pytest.raises(UserError, match="mlflow db upgrade"):
            connect(uri)
    with closing(sqlite3.connect(database)) as connection:
        assert list(connection.iterdump()) == expected
