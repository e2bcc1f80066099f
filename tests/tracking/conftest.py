import shutil

import pytest

from cvl_sweep.tracking.client import connect
from cvl_sweep.tracking.location import build_sqlite_uri


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("a b [c]") / "mlflow.db"
    connect(build_sqlite_uri(path))
    return path


@pytest.fixture
def uri(empty_database, tmp_path):
    """An empty store in the working directory. Copying one is faster than creating one."""
    return build_sqlite_uri(shutil.copyfile(empty_database, tmp_path / "mlflow.db"))
