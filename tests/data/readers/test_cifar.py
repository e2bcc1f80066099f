import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

from cvl_sweep.data.store.store import Store
from tests.samples import generate_cifar_arrays, write_cifar


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("version", ["python", "binary"])
def test_the_official_archives_give_the_store_that_arrays_do(cli, classes, version):
    np.savez("arrays.npz", **(arrays := generate_cifar_arrays()))
    write_cifar("official.tar.gz", classes, version)
    for name in ("arrays.npz", "official.tar.gz"):
        assert cli("data", "import", "--cifar", name, "--out", name[0]).code == 0
    store = Store.open(Path("o"))
    assert store.manifest.fingerprint == Store.open(Path("a")).manifest.fingerprint
    [row] = [row for row in store.read_questions().to_pylist() if row["question_id"] == "test-7"]
    assert row["modal_answer"] == arrays["classes"][arrays["y_test"][7]]
    assert (
        store.open_regions().map()[row["image_row"]].reshape(32, 32, 3) == arrays["x_test"][7]
    ).all()


def test_bad_files(cli):
    def is_refused(name, *phrases):
        return cli("data", "import", "--cifar", name, "--out", "store").assert_refused(
            name, *phrases
        )

    content = write_cifar("cut.tar.gz", 10, "binary").read_bytes()
    Path("cut.tar.gz").write_bytes(content[: len(content) // 2])
    assert is_refused("cut.tar.gz")
    np.savez("floats.npz", **{**generate_cifar_arrays(), "x_test": np.zeros((20, 32, 32, 3))})
    assert is_refused("floats.npz", "uint8")
    with tarfile.open("code.tar", "w") as archive:
        member = tarfile.TarInfo("meta")
        member.size = len(content := pickle.dumps(Path("x")))
        archive.addfile(member, io.BytesIO(content))
    assert is_refused("code.tar", "Nothing in it was run")
