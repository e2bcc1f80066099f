"""Selects and loads the extractor for a model's name."""

import importlib.util
from pathlib import Path

from cvl_sweep.data.extract.interface import Extractor, translate_load_errors
from cvl_sweep.errors import UserError


def require_installed(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(f"This needs {module}. In the checkout, run: pip install '.[{extra}]'")


def load_extractor(
    model: str,
    grid: int = 6,
    size: int | None = None,
    regions: int = 36,
    use_processor: bool = False,
) -> Extractor:
    """Returns an extractor, whose `description` holds the arguments that load it again.

    `use_processor` normalizes pixels as the model's image processor does. Without it, only the
    processor's mean and deviation are used, as they were for features from release 0.1.0.
    """
    require_installed("extract", "PIL")
    if Path(model).exists():
        model = str(Path(model).absolute())
    if Path(model).is_file():
        require_installed("detect", "torchvision")
        from cvl_sweep.data.extract.faster_rcnn import FasterRcnn

        return FasterRcnn(Path(model), size, regions)
    require_installed("extract", "transformers")
    import transformers

    from cvl_sweep.data.extract.pretrained import Detector, GridExtractor

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with translate_load_errors(model):
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
    if "timm" in getattr(getattr(config, "backbone_config", None) or config, "model_type", ""):
        require_installed("detect", "torchvision", "timm")
    if any(name.endswith("ForObjectDetection") for name in config.architectures or ()):
        return Detector(model, size, regions, use_processor)
    return GridExtractor(model, grid, size, use_processor)
