"""A frozen text encoder from transformers, for `model.backbone`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from cvl_sweep.errors import UserError, summarize_error

MAX_TOKEN_COUNT = 64
_BATCH_SIZE = 256


@dataclass(frozen=True)
class EncoderInfo:
    """Identifies a pretrained encoder in a model's file, which does not hold its weights."""

    name: str
    width: int
    fingerprint: str  # Of its weights and vocabulary.


class PretrainedEncoder:
    """Encodes a text as the standardised mean of its tokens' last hidden states.

    Args:
        name: A model on the Hugging Face hub, or a directory from `save_pretrained`. Its weights
            must be safetensors, and its own code is never run.

    Raises:
        UserError: If transformers is missing, or cannot load `name` as a text encoder.
    """

    def __init__(self, name: str) -> None:
        try:
            import transformers
        except ImportError as error:
            raise UserError(
                f"model.backbone is {name}, which needs transformers. "
                "Run `pip install 'cvl-sweep[extract]'`."
            ) from error
        transformers.utils.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            # Weights that the file lacks, such as an unused pooler's, are initialised at random.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                model = transformers.AutoModel.from_pretrained(
                    name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
                )
            self._model = model.get_encoder() if model.config.is_encoder_decoder else model
            width = self._encode_batch(["what is this?"]).shape[1]
        except Exception as error:  # transformers has no common class for these errors.
            raise UserError(
                f"model.backbone is {name}, which cannot be loaded as a text encoder "
                f"({summarize_error(error)}). Use gru, lstm, a model on the Hugging Face hub such "
                "as sentence-transformers/all-MiniLM-L6-v2, or a directory that holds one."
            ) from error
        self.info = EncoderInfo(name, width, self._compute_fingerprint())

    def _compute_fingerprint(self) -> str:
        digest = hashlib.sha256(ascii(sorted(self._tokenizer.get_vocab().items())).encode())
        for name, parameter in self._model.named_parameters():
            if not name.startswith("pooler."):
                digest.update(parameter.detach().contiguous().numpy().data)
        return digest.hexdigest()

    def encode_texts(self, texts: Sequence[str], device: torch.device) -> NDArray[np.float16]:
        """Returns (texts, `info.width`), computed on `device`."""
        encodings = np.empty((len(texts), self.info.width), np.float16)
        order = np.argsort([len(text) for text in texts], kind="stable")  # To minimise padding.
        self._model.to(device)
        for start in range(0, len(order), _BATCH_SIZE):
            rows = order[start : start + _BATCH_SIZE]
            encodings[rows] = self._encode_batch([texts[row] for row in rows])
        return encodings

    def _encode_batch(self, texts: list[str]) -> NDArray[np.float32]:
        device = self._model.device
        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKEN_COUNT, return_tensors="pt"
        ).to(device)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            states = self._model(**inputs).last_hidden_state
            mask = inputs["attention_mask"][..., None]
            means = (states * mask).sum(1) / mask.sum(1).clamp_min(1)
            return functional.layer_norm(means, means.shape[1:]).cpu().numpy()


@cache
def load_encoder(name: str) -> PretrainedEncoder:
    """Loads the encoder once in a process."""
    return PretrainedEncoder(name)
