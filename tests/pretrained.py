"""Downloads the models that tests use, as the tests themselves run offline."""

import importlib.util
import os

import pytest
from huggingface_hub import snapshot_download, try_to_load_from_cache

RESNET, DETR = "microsoft/resnet-50", "facebook/detr-resnet-50"
MODELS = [RESNET, *[DETR] * bool(importlib.util.find_spec("torchvision"))]


def is_cached(name):
    return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)


def needs_model(name):
    return pytest.mark.skipif(not is_cached(name), reason=f"{name} has not been downloaded")


if __name__ == "__main__":
    for name in MODELS:
        try:
            if not is_cached(name):
                snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
        except Exception as error:
            if os.environ.get("CI"):
                raise
            print(f"Tests that need {name} will be skipped: {error}")
