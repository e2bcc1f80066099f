"""A pretrained encoder's output for a store's questions, computed once on a node."""

import hashlib
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from cvl_sweep.models.questions.pretrained import PretrainedEncoder
from cvl_sweep.utils.files import replace_atomically


def load_encodings(
    encoder: PretrainedEncoder, texts: pa.Array, cache_directory: Path, device: torch.device
) -> NDArray[np.float16]:
    """Returns (texts, width), memory-mapped, so that the trials on a node share one copy.

    The first caller computes the file on `device` while the others wait. Its name holds a hash of
    the encoder and the texts, and a checksum of its contents.
    """
    from cvl_sweep.utils.locks import acquire_lock  # Its libraries are optional for training.

    text_list = texts.to_pylist()
    digest = hashlib.sha256(ascii([encoder.info.fingerprint, text_list]).encode())
    stem = f"encodings-{digest.hexdigest()[:16]}"
    shape = len(text_list), encoder.info.width
    with acquire_lock(cache_directory / f"{stem}.lock"):
        for path in cache_directory.glob(f"{stem}-*.float16"):
            if path.stat().st_size == 2 * shape[0] * shape[1]:
                encodings = np.memmap(path, np.float16, "r", shape=shape)
                if path.name == _format_file_name(stem, encodings):
                    return encodings
            path.unlink()
        computed = encoder.encode_texts(text_list, device)
        path = cache_directory / _format_file_name(stem, computed)
        with replace_atomically(path) as temp_path:
            temp_path.write_bytes(computed.data)
        return np.memmap(path, np.float16, "r", shape=shape)


def _format_file_name(stem: str, encodings: NDArray[np.float16]) -> str:
    return f"{stem}-{zlib.crc32(encodings.data):08x}.float16"
