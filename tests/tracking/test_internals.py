"""These fail when MLflow changes a private interface that `tracking/internals.py` uses."""

import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import mlflow
from mlflow.server import constants

from cvl_sweep.tracking import internals


def test_new_database_has_expected_schema(empty_database):
    with closing(sqlite3.connect(empty_database)) as connection:
        tables = {name for [name] in connection.execute("SELECT name FROM sqlite_master")}
        assert tables >= internals.list_required_tables() > {"runs", "logged_models"}
        for table, column in internals.LOCATION_COLUMNS:
            assert column in [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
        assert connection.execute(internals.READ_SCHEMA_REVISION).fetchone()
        assert connection.execute(internals.COUNT_UNTAGGED_RUNS, ["tag"]).fetchall() == [(0,)]
        assert connection.execute(internals.LIST_TAGGED_LOCATIONS, ["tag"]).fetchall() == []
        [[location]] = connection.execute("SELECT artifact_location FROM experiments")
    assert location == f"{empty_database.parent}/mlflow-artifacts/0"


def test_server_reads_the_variables_that_are_set(monkeypatch):
    environment = {}
    monkeypatch.setattr("mlflow.server.fastapi_app.create_fastapi_app", lambda: None)
    monkeypatch.setattr(internals, "os", SimpleNamespace(environ=environment))
    internals.create_server_app("uri", "root")
    assert environment == {
        constants.BACKEND_STORE_URI_ENV_VAR: "uri",
        constants.REGISTRY_STORE_URI_ENV_VAR: "uri",
        constants.ARTIFACT_ROOT_ENV_VAR: "root",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: "root",
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
    }


def test_frontend_knows_the_keys_of_a_shared_view():
    missing = {
        internals.get_view_tag(""),
        *(item.partition("=")[0] for item in internals.build_view_query("").split("&")),
        *("compareRunCharts", "compareRunSections", "selectedXAxisMetricKey"),
    }
    for script in Path(mlflow.__file__).parent.glob("server/js/build/static/js/*.js"):
        content = script.read_bytes()
        missing = {key for key in missing if key.encode() not in content}
    assert not missing


def test_displaced_factory_opens_an_sql_store(empty_database):
    store = internals.open_sql_store(f"sqlite:///{empty_database}", str(empty_database.parent))
    assert store.get_experiment("0").name == "Default"
    store.engine.dispose()
