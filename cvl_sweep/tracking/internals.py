"""Every use of MLflow's private interfaces. tests/tracking/test_internals.py checks each one."""

import os
import warnings
from typing import Any

LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
"""The SQL columns that hold absolute artifact locations, which no client method can change."""

LIST_TAGGED_LOCATIONS = """
    SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = ?
"""
COUNT_UNTAGGED_RUNS = """
    SELECT count(*) FROM runs
    WHERE experiment_id NOT IN (SELECT experiment_id FROM experiment_tags WHERE key = ?)
"""
READ_SCHEMA_REVISION = "SELECT version_num FROM alembic_version"


def initialize_database(uri: str, artifact_root: str) -> None:
    """Creates the schema. `MlflowClient` would put the default artifact root in ./mlruns."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifact_root).engine.dispose()


def open_sql_store(uri: str, artifact_root: str | None) -> Any:
    """Calls the factory that plugin.py displaces, which MLflow's registry does not expose."""
    from mlflow.tracking._tracking_service.utils import _get_sqlalchemy_store

    return _get_sqlalchemy_store(uri, artifact_root)


def list_required_tables() -> set[str]:
    """Returns the tables without which MLflow migrates a database on opening it."""
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401 (it registers the tables)
    from mlflow.store.db.base_sql_model import Base

    return set(Base.metadata.tables)


def create_server_app(uri: str, artifact_root: str) -> Any:
    """Returns the ASGI application of `mlflow server`, which itself takes no middleware."""
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=uri,
        _MLFLOW_SERVER_REGISTRY_STORE=uri,
        _MLFLOW_SERVER_ARTIFACT_ROOT=artifact_root,
        _MLFLOW_SERVER_ARTIFACT_DESTINATION=artifact_root,
        _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
    )
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")
    from mlflow.server.fastapi_app import create_fastapi_app

    return create_fastapi_app()


def get_view_tag(key: str) -> str:
    """Returns the experiment tag that stores a shared view. `view.py` builds its value."""
    return f"mlflow.sharedViewState.{key}"


def build_view_query(key: str) -> str:
    """Without the workflow type, MLflow would open its GenAI pages."""
    return f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={key}"
