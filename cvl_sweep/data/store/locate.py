"""The store that a spec's `data` names."""

from pathlib import Path

from cvl_sweep.data.store.staging import StoreSource
from cvl_sweep.data.store.store import MANIFEST, Manifest, read_manifest, read_split_kind
from cvl_sweep.data.vqa.prior_shift import DEFAULT_OBJECTIVES
from cvl_sweep.errors import UserError
from cvl_sweep.spec.config import SYNTHETIC
from cvl_sweep.spec.space import Spec
from cvl_sweep.utils.files import make_absolute


def get_data_fingerprint(spec: Spec) -> str:
    """Returns the store's fingerprint, after checking its file sizes. Writes nothing."""
    if spec.data == SYNTHETIC:
        return SYNTHETIC
    try:
        return read_manifest(spec.data).fingerprint
    except UserError as error:
        location = spec.key_locations.get("data")
        raise UserError(f"{location}: {error}" if location else str(error)) from error


def get_default_objective(data: str) -> str:
    """Returns the objective that suits the store that a spec's `data` names."""
    return DEFAULT_OBJECTIVES["reweighted-prior" if data == SYNTHETIC else read_split_kind(data)]


def locate_store(spec: Spec, scratch: Path, *, in_place: bool) -> tuple[StoreSource, Manifest]:
    """Paths are made absolute here, once. The synthetic set is built under `scratch`."""
    location = spec.data
    if location == SYNTHETIC:
        location = str(scratch / SYNTHETIC)
        if not (scratch / SYNTHETIC / MANIFEST).exists():
            from cvl_sweep.data.store.synthetic import build_synthetic

            build_synthetic(Path(location))
    manifest = read_manifest(location)
    cache_dir = spec.resources.cache_dir and make_absolute(spec.resources.cache_dir)
    cache_bytes = int(spec.resources.cache_gb * 1e9)
    return StoreSource(
        make_absolute(location), manifest.fingerprint, cache_dir, cache_bytes, in_place
    ), manifest
