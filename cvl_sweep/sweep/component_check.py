"""Checks a spec's custom classes and text encoders in the driver, before Ray starts."""

import tempfile
from itertools import product
from pathlib import Path

from cvl_sweep.data.store.locate import locate_store
from cvl_sweep.spec.config import TrialConfig, is_pretrained_backbone
from cvl_sweep.spec.space import Spec

_ARCHITECTURE_KEYS = ("model.name", "model.backbone")


def check_custom_components(spec: Spec) -> None:
    """Runs each combination of method and architecture that has a custom class on one batch.

    torch is imported only if `spec` names a custom class or a pretrained backbone.

    Raises:
        UserError: Names the function and the shape that is wrong.
    """
    backbones = spec.list_values("model.backbone")
    if not spec.list_custom_components() and not any(map(is_pretrained_backbone, backbones)):
        return
    from cvl_sweep.training.component_check import check_components

    with tempfile.TemporaryDirectory() as scratch:
        _, manifest = locate_store(spec, Path(scratch), in_place=True)
    for variant in spec.list_variants():
        # A searched argument of a custom class may have no default.
        point = {key: variant.list_values(key)[0] for key in variant.domains}
        for values in product(*map(variant.list_values, _ARCHITECTURE_KEYS)):
            architecture = dict(zip(_ARCHITECTURE_KEYS, values, strict=True))
            settings = variant.resolve_settings(point | architecture)
            check_components(TrialConfig.from_settings(settings), manifest)
