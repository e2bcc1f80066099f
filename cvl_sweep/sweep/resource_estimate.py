"""Estimates a trial's memory and disk use from the spec and the store alone."""

from cvl_sweep.data.store.store import Manifest
from cvl_sweep.spec.config import is_pretrained_backbone
from cvl_sweep.spec.space import Spec

_PROCESS_BYTES = 600 << 20  # Python, torch and a Ray worker.
_TEXT_ENCODER_BYTES = 700 << 20  # transformers, with a model of BERT-base's size.
_FLOAT_BYTES = 4


def estimate_model_bytes(spec: Spec, manifest: Manifest) -> int:
    """Returns the size of the largest model searched. A custom model counts as UpDn."""
    hidden, embedding, width = (
        max(spec.list_values(f"model.{key}")) for key in ("hidden", "embedding", "width")
    )
    answer_count, (_, _, dim) = len(manifest.answers), manifest.shape
    if spec.list_values("model.name") == ("preresnet18",):
        return _FLOAT_BYTES * (2724 * width**2 + 8 * width * answer_count)
    gate_count = 4 if "lstm" in spec.list_values("model.backbone") else 3
    encoder = len(manifest.words) * embedding + gate_count * hidden * (embedding + hidden)
    return _FLOAT_BYTES * (encoder + hidden * (2 * dim + 4 * hidden + 2 * answer_count))


def estimate_trial_memory_bytes(spec: Spec, manifest: Manifest) -> int:
    """Counts the weights, gradients and two moments, and a few copies of a batch's regions."""
    _, region_count, dim = manifest.shape
    batch_size, hidden = (
        max(spec.list_values(key)) for key in ("train.batch_size", "model.hidden")
    )
    batch_bytes = _FLOAT_BYTES * batch_size * region_count * (dim + hidden)
    total = _PROCESS_BYTES + 5 * estimate_model_bytes(spec, manifest) + 2 * batch_bytes
    if any(map(is_pretrained_backbone, spec.list_values("model.backbone"))):
        total += _TEXT_ENCODER_BYTES
    return total
