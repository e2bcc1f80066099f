import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from cvl_sweep.data.extract import run
from cvl_sweep.data.extract.choose import load_extractor
from cvl_sweep.data.extract.images import open_image_file
from cvl_sweep.data.readers.datasets import read_question_file
from cvl_sweep.data.store.regions_file import RegionsFile
from tests.samples import save_image_model, write_images, write_json


@pytest.fixture
def images():
    write_images("images/more", range(20))
    Path("images/notes.txt").touch()
    return "images"


def extract(cli, images, model, out="f.h5"):
    return cli("data", "extract", images, "--out", out, "--model", model, "--grid", 2)


@pytest.mark.parametrize("architecture", ["resnet", "vit", "clip"])
def test_any_backbone_gives_a_grid_from_a_directory_or_a_zip(cli, images, architecture):
    assert extract(cli, images, save_image_model(architecture)).code == 0
    assert (
        extract(cli, shutil.make_archive("images", "zip", images), architecture, "zipped.h5").code
        == 0
    )
    regions_file = RegionsFile.open(Path("f.h5"))
    assert regions_file.layout.shape == (20, 4, 8)
    assert sorted(map(int, regions_file.layout.ids)) == list(range(20))
    assert len({row.tobytes() for row in regions_file.map()}) == 20
    assert regions_file.fingerprint == RegionsFile.open(Path("zipped.h5")).fingerprint


def test_a_detector_gives_its_most_confident_regions(cli, images):
    options = ["--model", save_image_model("detr"), "--regions", 5, "--size", 64]
    assert cli("data", "extract", images, "--out", "f.h5", *options).code == 0
    regions_file = RegionsFile.open(Path("f.h5"))
    assert regions_file.layout.shape == (20, 5, 16)
    assert load_extractor(**regions_file.extractor).description == regions_file.extractor


def test_an_interrupted_extraction_resumes(cli, images):
    def interrupt(task, done_count, total):
        raise KeyboardInterrupt

    extractor, counts = load_extractor(save_image_model("resnet"), grid=2), []
    with pytest.raises(KeyboardInterrupt):
        run.extract_features([Path(images)], Path("f.h5"), lambda: extractor, interrupt)
    assert not Path("f.h5").exists()
    run.extract_features(
        [Path(images)],
        Path("f.h5"),
        lambda: extractor,
        lambda _, done_count, __: counts.append(done_count),
    )
    assert counts == [20]
    extract(cli, images, "resnet", "complete.h5")
    assert (
        RegionsFile.open(Path("f.h5")).fingerprint
        == RegionsFile.open(Path("complete.h5")).fingerprint
    )


def test_bad_input(cli, images):
    model = save_image_model("resnet")
    assert extract(cli, "absent", model).assert_refused("absent")
    assert extract(cli, images, "no/such-model").assert_refused("no/such-model", "--model")
    Path("images/COCO_train2014_000000000007.jpg").write_text("not an image")
    assert extract(cli, images, model).assert_refused("is image 7, and so is")
    assert not Path("f.h5").exists()
    Path("f.h5").touch()
    assert extract(cli, images, model).assert_refused("already exists")


def test_unreadable_images_are_listed_and_the_others_extracted(cli, images):
    extract(cli, images, save_image_model("resnet"), "clean.h5")
    Path("images/10a.jpg").write_text("not an image")
    outcome = extract(cli, images, "resnet")
    assert (outcome.code, "images/10a.jpg: is not a readable image" in outcome.out) == (0, True)
    actual, expected = (RegionsFile.open(Path(name)) for name in ("f.h5", "clean.h5"))
    actual.verify()
    assert actual.layout.ids == expected.layout.ids
    assert np.allclose(actual.map(), expected.map(), atol=1e-3)
    assert actual.commands == ["cvl-sweep data extract images --out f.h5 --model resnet --grid 2"]
    assert not list(Path().glob("*.partial*"))


RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def build_rgba(level):
    alpha = (255 * RAMP).astype(np.uint8)
    return np.dstack([np.full((8, 8, 3), level, np.uint8), alpha])


@pytest.mark.parametrize(
    ("name", "pixels", "expected"),
    [
        ("black.png", build_rgba(0), 1 - RAMP),
        ("white.png", build_rgba(255), RAMP),
        ("float.tif", RAMP.astype(np.float32), RAMP),
        ("signed.tif", (RAMP * 3000 - 1000).astype(np.int32), RAMP),
        ("32-bit.tif", (RAMP * (2**31 - 1)).astype(np.int32), RAMP),
        ("12-bit.png", (RAMP * 4095).astype(np.uint16), RAMP),
        ("16-bit.png", (RAMP * 65535).astype(np.uint16), RAMP),
    ],
    ids=range(7),
)
def test_decoding_keeps_the_contrast(name, pixels, expected):
    Image.fromarray(pixels).save(name)
    decoded = np.asarray(open_image_file(Path(name)).load())
    assert np.allclose(decoded, 255 * expected[..., None], atol=1.5)


def test_weights_that_did_not_load_are_refused(cli, images):
    path = Path(save_image_model("resnet"), "model.safetensors")
    weights = {f"_orig_mod.{name}": tensor.clone() for name, tensor in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})
    assert extract(cli, images, "resnet").assert_refused("did not load", "_orig_mod.")


def test_vit_mae_masks_and_shuffles_no_patch():
    config = transformers.ViTMAEConfig(
        hidden_size=8, num_hidden_layers=0, num_attention_heads=1, image_size=64, patch_size=16
    )
    transformers.ViTMAEModel(config).save_pretrained("mae")
    Path("mae/preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor"}')
    extractor, image = load_extractor("mae", grid=4), Image.new("RGB", (64, 64))
    marked = image.copy()
    marked.paste("red", (16, 32, 32, 48))
    (plain, changed), _ = extractor.compute_regions(
        [extractor.prepare(image), extractor.prepare(marked)]
    )
    assert (plain != changed).any(1).nonzero().flatten().tolist() == [9]


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ViTImageProcessor"},
        {"image_processor_type": "EfficientNetImageProcessor", "include_top": True},
        {"image_processor_type": "MobileViTImageProcessor"},
    ],
    ids=["vit", "efficientnet", "mobilevit"],
)
def test_pixels_are_normalized_as_the_processor_does(settings):
    write_json(Path(save_image_model("resnet"), "preprocessor_config.json"), settings)
    processor = transformers.AutoImageProcessor.from_pretrained("resnet")
    image = Image.new("RGB", (64, 64), (30, 140, 220))
    expected = processor(image, return_tensors="pt")["pixel_values"][0, :, 99, 99]
    extractor = load_extractor("resnet", use_processor=True)
    for loaded in (extractor, load_extractor(**extractor.description)):
        actual = loaded._normalize_pixels([loaded.prepare(image)])[0, :, 9, 9]
        assert torch.allclose(actual, expected, atol=1e-4)
    is_standard = settings["image_processor_type"] == "ViTImageProcessor"
    assert ("use_processor" in extractor.description) != is_standard


def test_embedded_images_are_extracted_from_their_table(cli, shared):
    table = shared.parent / "cases/hf-embedded/train.parquet"
    assert extract(cli, table, save_image_model("resnet")).code == 0
    names = RegionsFile.open(Path("f.h5")).layout.source_names
    rows = read_question_file(table).rows.find_image_rows(names, "").tolist()
    assert (len(names), len(set(rows)), rows[0] == rows[1]) == (3, 3, True)


def test_images_that_only_their_directory_names(cli, shared):
    case = shared.parent / "cases/slake"
    assert extract(cli, case / "imgs", save_image_model("resnet")).code == 0
    layout = RegionsFile.open(Path("f.h5")).layout
    rows = read_question_file(case / "test.json").rows
    matched = [layout.ids[row] for row in rows.find_image_rows(layout.source_names, "")]
    assert matched == rows.table["image_id"].to_pylist()
