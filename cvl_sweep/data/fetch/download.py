"""Downloads that resume, and that never leave a file which only looks complete."""

import codecs
import hashlib
import time
import zipfile
from http import HTTPStatus
from itertools import chain
from pathlib import Path

import requests

from cvl_sweep.data.fetch.catalogue import Source
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.utils.files import PARTIAL_SUFFIX
from cvl_sweep.utils.locks import acquire_lock, get_lock_path
from cvl_sweep.utils.progress import Progress

_MAX_ATTEMPTS = 5  # In a row, without receiving new bytes.
BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 1.0, 60.0
_TIMEOUT_SECONDS, _CHUNK_BYTES = 30, 1 << 16
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


def download_file(source: Source, directory: Path, mirror: str | None, progress: Progress) -> Path:
    path = directory / source.name
    if path.exists():
        if failure := _find_defect(source, path):
            raise UserError(f"{path}: {failure}. Remove it, and run this again.")
        return path
    temp_path, failures = path.with_name(path.name + PARTIAL_SUFFIX), []
    with acquire_lock(
        get_lock_path(temp_path), busy=f"{path}: another command is downloading it. Wait for it."
    ):
        temp_path.touch()
        for url in [f"{mirror.rstrip('/')}/{source.name}"] if mirror else source.urls:
            failure = _download_with_retries(url, temp_path, progress)
            if not failure and (failure := _find_defect(source, temp_path)):
                temp_path.write_bytes(b"")
            if not failure:
                temp_path.replace(path)
                _get_version_path(temp_path).unlink(missing_ok=True)
                return path
            failures.append(redact_credentials(f"  {url}: {failure}\n"))
    raise UserError(
        f"{source.name}: could not be downloaded.\n{''.join(failures)}Run this again to resume, or "
        f"get the file elsewhere and put it at {path}."
    )


def _find_defect(source: Source, path: Path) -> str | None:
    with path.open("rb") as file:
        if source.md5:
            digest = hashlib.file_digest(
                file, lambda: hashlib.md5(usedforsecurity=False)
            ).hexdigest()
            return None if digest == source.md5 else f"its MD5 is {digest}, not {source.md5}"
        if source.name.endswith(".zip"):  # Each member has a checksum, which is checked on reading.
            return None if zipfile.is_zipfile(file) else "it is not a complete zip"
        return "it is a web page" if _is_web_page(file.read(100)) else None


def _is_web_page(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")


def _get_version_path(temp_path: Path) -> Path:
    return temp_path.with_name(temp_path.name + ".version_path")


def _download_with_retries(url: str, temp_path: Path, progress: Progress) -> str | None:
    """Retries with exponential backoff. Returns the reason for a failure, or None on success."""
    failure_count, max_size = 0, temp_path.stat().st_size
    while True:
        try:
            return _request_remainder(url, temp_path, progress)
        except requests.RequestException as error:
            failure_count = 0 if temp_path.stat().st_size > max_size else failure_count + 1
            max_size = max(max_size, temp_path.stat().st_size)
            reason, retry_after = f"the connection failed ({type(error).__name__})", ""
            if error.response is not None:
                reason = f"{error.response.status_code} {error.response.reason}"
                retry_after = error.response.headers.get("Retry-After", "")
        if failure_count == _MAX_ATTEMPTS:
            return reason
        delay = BACKOFF_SECONDS * 2 ** (failure_count - 1) if failure_count else 0
        requested_delay = int(retry_after) if retry_after.isdecimal() else 0
        time.sleep(min(max(delay, requested_delay), _MAX_BACKOFF_SECONDS))


def _request_remainder(url: str, temp_path: Path, progress: Progress) -> str | None:
    byte_count, version_path = temp_path.stat().st_size, _get_version_path(temp_path)
    headers = {"Accept-Encoding": "identity"}
    if byte_count:
        headers["Range"] = f"bytes={byte_count}-"
        if version_path.exists():  # If the file has changed since, all of it is sent.
            headers["If-Range"] = version_path.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return None
        if response.status_code in _TRANSIENT_STATUSES:
            response.raise_for_status()
        if not response.ok:
            return f"{response.status_code} {response.reason}"
        chunks = response.iter_content(_CHUNK_BYTES)
        first_chunk, size = next(chunks, b""), int(response.headers.get("Content-Length", 0))
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # It replaces the partial file.
            if _is_web_page(first_chunk):
                return "it is a web page"
            if 0 < size < byte_count:
                return (
                    f"it sent {size:,} bytes, and {temp_path} already has {byte_count:,}. "
                    "If the published file has changed, remove that one"
                )
            byte_count = 0
        total = byte_count + size
        with temp_path.open("ab" if byte_count else "wb") as file:
            if tag := response.headers.get("ETag") or response.headers.get("Last-Modified"):
                version_path.write_text(tag)
            for chunk in chain([first_chunk], chunks):
                byte_count += file.write(chunk)
                progress(
                    f"{temp_path.stem}, MB", byte_count // 10**6, max(byte_count, total) // 10**6
                )
    return None
