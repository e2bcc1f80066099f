"""Against a server on loopback that holds small files under the published names."""

import hashlib
import json
import re
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from cvl_sweep.data.fetch import catalogue, download
from cvl_sweep.data.store.store import Store
from tests.processes import build_set_options
from tests.samples import (
    generate_regions,
    generate_vqa_records,
    save_image_model,
    write_cifar,
    write_images,
    write_json,
    write_regions,
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, file = self.server, Path("published", self.path[1:])
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0"))) * server.accepts_ranges
        server.requests.append((file.name, start))
        if server.error_statuses:
            return self.send_error(server.error_statuses.pop())
        if not file.exists():
            return self.send_error(404)
        content = file.read_bytes()[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content[: server.truncate_at.pop() if server.truncate_at else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    Path("published").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.truncate_at, running.accepts_ranges = [], [], True
        running.error_statuses = []
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


@pytest.fixture
def fetch(cli, server):
    return lambda *arguments: cli(
        "data", "fetch", *arguments, "--mirror", f"http://127.0.0.1:{server.server_port}"
    )


def publish(name, members):
    with zipfile.ZipFile(f"published/{name}", "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def vqa(server, monkeypatch):
    for pair, images in ((catalogue.VQA_TRAIN, range(1, 61)), (catalogue.VQA_VAL, range(61, 81))):
        for source, list_name, records in zip(
            pair, ("questions", "annotations"), generate_vqa_records(images), strict=True
        ):
            publish(source.name, {"v2.json": {list_name: records}})
    hidden = {"questions": generate_vqa_records(range(81, 85))[0]}
    publish(catalogue.VQA_TEST.name, {catalogue.TEST_DEV: hidden, "test2015.json": hidden})
    publish("glove.6B.zip", {"glove.6B.50d.txt": "cat 1\n", "glove.6B.300d.txt": "cat 1 2 3\n"})
    write_json(
        "published/qid2type_cpv2.json", {str(image * 1000): "other" for image in range(1, 81)}
    )
    monkeypatch.setattr(
        catalogue, "PUBLISHED_COUNTS", {"vqacp-v2": (320, 80), "vqa-v2": (300, 100)}
    )


@pytest.fixture
def cifar(server, monkeypatch):
    content = write_cifar("published/cifar-10-binary.tar.gz", 10, "binary").read_bytes()
    source = replace(catalogue.CIFAR["cifar10"], md5=hashlib.md5(content).hexdigest())
    monkeypatch.setitem(catalogue.CIFAR, "cifar10", source)


def test_one_command_goes_from_nothing_to_a_store_that_trains(cli, fetch, vqa, monkeypatch):
    monkeypatch.setattr(
        "cvl_sweep.data.fetch.datasets.require_space", lambda directory, needed: None
    )
    for name, images in (("train2014", range(1, 61)), ("val2014", range(61, 81))):
        shutil.make_archive(f"published/{name}", "zip", write_images(name, images))
    outcome = fetch("vqacp-v2", "--model", save_image_model("resnet"))
    assert outcome.out.startswith("Downloading about 19,871 MB")
    assert "cvl-sweep run vqacp" in outcome.out
    store = Store.open(Path("data/vqacp"))
    tested = [
        row["question_id"] for row in store.read_questions().to_pylist() if row["split"] == "test"
    ]
    assert sorted(map(int, tested)) == [image * 1000 for image in range(1, 81)]
    assert store.manifest.split_kind == "changing-prior"
    assert store.read_glove().shape[1] == 3
    assert store.open_regions().extractor["grid"] == 6
    assert cli("train", "vqacp", *build_set_options("model.hidden=8", "train.epochs=1")).code == 0


def test_vqa_v2_with_supplied_features(fetch, vqa, server):
    write_regions("f.h5", generate_regions(range(1, 85)))
    assert fetch("vqa-v2", "--features", "f.h5", "--test-dev", "--no-glove").code == 0
    manifest = Store.open(Path("data/vqa2")).manifest
    assert (manifest.questions["test"], manifest.questions["test-dev"]) == (100, 20)
    assert manifest.split_kind == "same-prior"
    assert len(server.requests) == 5


def test_the_published_counts_are_checked(fetch, vqa):
    write_json("published/qid2type_cpv2.json", {"1000": "other"})
    outcome = fetch("vqacp-v2", "--features", write_regions("f.h5", generate_regions(range(1, 81))))
    assert outcome.assert_refused("399 training and 1 test", "320 and 80")
    assert not Path("data/vqacp").exists()


@pytest.mark.parametrize("accepts_ranges", [True, False])
def test_a_broken_download_resumes(fetch, cifar, server, accepts_ranges):
    server.truncate_at, server.accepts_ranges = [200_000, 200_000], accepts_ranges
    assert fetch("cifar10").code == 0
    assert [start > 0 for _, start in server.requests] == [False, accepts_ranges, accepts_ranges]
    assert [path.name for path in Path("data/downloads").iterdir()] == ["cifar-10-binary.tar.gz"]
    assert Store.open(Path("data/cifar10")).manifest.questions["test"] == 20


def test_a_dead_link_says_which_file_to_put_where(fetch, cifar, server):
    published = Path("published/cifar-10-binary.tar.gz").rename("elsewhere")
    assert fetch("cifar10").assert_refused("404", "put it at data/downloads/cifar-10-binary.tar.gz")
    published.rename("data/downloads/cifar-10-binary.tar.gz")
    assert fetch("cifar10").code == 0
    assert len(server.requests) == 1


def test_wrong_content_is_never_kept(fetch):
    for name, file, phrase in (
        ("cifar100", "cifar-100-binary.tar.gz", "MD5"),
        ("glove", "glove.6B.zip", "zip"),
    ):
        Path("published", file).write_text("Please log in")
        assert fetch(name).assert_refused(phrase)
        assert not Path("data/downloads", file).exists()


@pytest.mark.parametrize(
    "response", ["<html>Please log in</html>" * 99_999, '{"error": "quota"}'], ids=["page", "json"]
)
def test_wrong_reply_keeps_partial_download(fetch, cifar, server, response):
    published = Path("published/cifar-10-binary.tar.gz")
    partial, content = Path("data/downloads", published.name + ".partial"), published.read_bytes()
    partial.parent.mkdir(parents=True)
    partial.write_bytes(content[:-100])
    published.write_text(response)
    server.accepts_ranges = False
    assert fetch("cifar10").assert_refused("could not be downloaded")
    assert partial.read_bytes() == content[:-100]


def test_a_busy_server_is_retried_with_backoff(fetch, cifar, server, monkeypatch):
    delays = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=delays.append))
    server.error_statuses = [503] * 7
    assert fetch("cifar10").assert_refused("503")
    assert delays == [1, 2, 4, 8]
    assert (
        "cvl-sweep run cifar10 --set 'data=my store'" in fetch("cifar10", "--out", "my store").out
    )


def test_provenance_omits_the_mirrors_credentials(cli, cifar, server):
    mirror = f"http://me:secret@127.0.0.1:{server.server_port}"
    assert cli("data", "fetch", "cifar10", "--mirror", mirror).code == 0
    [command] = Store.open(Path("data/cifar10")).manifest.provenance["commands"]
    assert command.startswith("cvl-sweep data fetch cifar10 --mirror")
    assert "secret" not in Path("data/cifar10/dataset.json").read_text()
