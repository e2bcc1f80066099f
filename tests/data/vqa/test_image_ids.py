import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvl_sweep.data.vqa.image_ids import ImageIndex, assign_image_ids, normalize_image_id

COCO = "COCO_train2014_000000000007.jpg"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("val2014/COCO_val2014_000000391895.jpg", "391895"),
        ("COCO_test-dev2015_000000000001", "1"),
        ("000000000000.JPG", "0"),
        ("images\\synpic54610.jpg", "synpic54610"),
        ("cafe\u0301.png", "caf\u00e9"),
        ("scan.1.2", "scan.1.2"),
    ],
)
def test_short_ids(name, expected):
    assert normalize_image_id(name) == expected


@pytest.mark.parametrize(
    ("query", "names", "expected"),
    [
        ("7", [f"train2014/{COCO}"], [0]),
        ("coco/train2017/000000000007.jpg", [f"train2014/{COCO}"], [0]),
        ("images/7.jpg", ["features/7"], [0]),
        ("VG_100K/7.jpg", [COCO], []),
        ("VG_100K/7.jpg", [COCO, "all/VG_100K/7.jpg"], [1]),
        ("test/1.jpg", ["train/1.jpg", "test/2.jpg"], []),
        ("1.png", ["1.jpg", "1.png"], [1]),
        ("1", ["train/1.jpg", "test/1.jpg"], [0, 1]),
        ("7", [COCO, "VG_100K/7.jpg"], [0, 1]),
    ],
)
def test_find_candidates(query, names, expected):
    assert ImageIndex(names).find_candidates([query]) == [expected]


@given(st.lists(st.from_regex(r"[ab]/[ab]/0?[12]\.(jpg|png)", fullmatch=True), unique=True))
def test_different_files_get_different_ids_and_find_themselves(names):
    assert len(set(assign_image_ids(names))) == len(names)
    assert ImageIndex(names).find_candidates(names) == [[row] for row in range(len(names))]
