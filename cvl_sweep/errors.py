"""The failures that are reported as one message, with no traceback."""

import errno
import os
import re
import sys
from collections.abc import Iterable
from difflib import get_close_matches

_OUT_OF_MEMORY = re.compile(
    r"MemoryError|can(?:'|no)t allocate memory"  # Python and torch's CPU allocator.
    r"|running low on memory"  # Ray's memory monitor.
    r"|out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"  # CUDA and Triton.
    r"|\bCU[A-Z_]+_ALLOC(?:ATION)?_FAILED",  # cuBLAS, cuDNN and the other libraries.
    re.IGNORECASE,
)
_CUDA_ERROR = re.compile(
    r"AcceleratorError|CUDA (?:driver )?error|CUDA_ERROR_|Triton Error \[CUDA\]"
    r"|cuDNN (?:Frontend )?error|cuFFT error|\bCU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_"
)


# One slash is enough, as `pathlib` turns `s3://KEY:SECRET@bucket` into `s3:/KEY:SECRET@bucket`.
_USER_INFO = re.compile(r"(\w://?)(?:[^\s/:]*:(?!\d+/)\S*|[^\s/]*)@")
_SECRET_NAME = (
    r"[\w.-]*(?:password|passwd|passphrase|pwd|secret|token|signature|credentials?|odbc_connect"
    r"|(?:api|access|account|private)[_-]?key(?:[_-]?id)?)"
)
_QUERY = re.compile(r"(\w:/[^\s?]*)\?(\S*?)(?=[:,.)'\"]*(?:\s|$))")
_SECRET_PARAMETER = re.compile(
    rf"(?:{_SECRET_NAME}|[\w.-]*(?:secret[\w.-]*|key|auth)|sig|pass|jwt|sas)=", re.IGNORECASE
)
_SECRET_ASSIGNMENT = re.compile(rf"((?<![\w.-]){_SECRET_NAME}=)[^\s&;'\"]+", re.IGNORECASE)


def redact_credentials(text: str) -> str:
    """Returns `text` without secrets.

    Each URI loses its user, its password and its secret query parameters, and stays a valid URI.
    Any other assignment to a name such as `api_key` has its value masked.
    """

    def drop_secret_parameters(match: re.Match[str]) -> str:
        kept = [item for item in match[2].split("&") if not _SECRET_PARAMETER.match(item)]
        return f"{match[1]}?{'&'.join(kept)}" if kept else match[1]

    text = _USER_INFO.sub(r"\1", _QUERY.sub(drop_secret_parameters, text))
    return _SECRET_ASSIGNMENT.sub(r"\1***", text)


class _RedactedError(Exception):
    """An exception whose message, and whose chained traceback, hold no credentials."""

    def __init__(self, *args: object) -> None:
        super().__init__(
            *(redact_credentials(arg) if isinstance(arg, str) else arg for arg in args)
        )
        # This runs while the cause is being handled. A traceback would print that one's message.
        cause = sys.exception()
        while cause is not None:
            if redact_credentials(str(cause)) != str(cause):
                cause.args = (redact_credentials(str(cause)),)
            cause = cause.__context__


class UserError(_RedactedError):
    """Invalid input. The message names its location and the fix."""


class RunError(_RedactedError):
    """Valid work that failed for a known reason."""


class GraphCaptureError(RuntimeError):
    """Capturing a CUDA graph failed, which can leave the process's CUDA state unusable."""


class FeatureHolderError(RuntimeError):
    """The process that held a worker's shared features has exited, so they cannot be trusted."""


def summarize_error(error: BaseException) -> str:
    return redact_credentials(f"{type(error).__name__}: {error}".splitlines()[0])


def is_disk_full(error: BaseException) -> bool:
    """Matches the message, as Arrow, HDF5 and safetensors wrap the error in their own types."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


def is_out_of_memory(message: str) -> bool:
    return _OUT_OF_MEMORY.search(message) is not None


def is_cuda_error(message: str) -> bool:
    """Whether CUDA or one of its libraries failed, which can leave the context unusable."""
    return _CUDA_ERROR.search(message) is not None


def format_disk_full_message(location: object) -> str:
    return f"{location}: the disk is full. Free some space, and run the same command to continue."


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    spellings = {name.lower(): name for name in candidates}
    matches = get_close_matches(word.lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def require_format(location: object, version: object, max_version: int) -> None:
    """Accepts every version from 1 to `max_version`, as each reader keeps the released ones."""
    if version not in range(1, max_version + 1):
        raise UserError(
            f"{location}: has format version {version}, and this cvl-sweep reads version "
            f"{max_version}. Upgrade cvl-sweep."
        )
