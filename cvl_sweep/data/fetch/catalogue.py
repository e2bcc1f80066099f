"""Where each public file is published."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    urls: tuple[str, ...]  # Tried in turn.
    megabytes: int  # Roughly.
    md5: str | None = None  # Where its publisher gives one.

    @property
    def name(self) -> str:
        return self.urls[0].rpartition("/")[2]


def _describe_vqa_file(name: str, megabytes: int) -> Source:
    return Source(
        (f"https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/v2_{name}_mscoco.zip",), megabytes
    )


def _describe_coco_file(name: str, megabytes: int) -> Source:
    return Source((f"http://images.cocodataset.org/zips/{name}.zip",), megabytes)


def _describe_cifar_file(classes: int, md5: str) -> Source:
    return Source((f"https://www.cs.toronto.edu/~kriz/cifar-{classes}-binary.tar.gz",), 170, md5)


VQA_TRAIN = (_describe_vqa_file("Questions_Train", 7), _describe_vqa_file("Annotations_Train", 22))
VQA_VAL = (_describe_vqa_file("Questions_Val", 4), _describe_vqa_file("Annotations_Val", 11))
VQA_TEST, TEST_DEV = (
    _describe_vqa_file("Questions_Test", 9),
    "v2_OpenEnded_mscoco_test-dev2015_questions.json",
)
COCO_TRAIN_VAL = (_describe_coco_file("train2014", 13_000), _describe_coco_file("val2014", 6000))
COCO_TEST = _describe_coco_file("test2015", 12_000)
GLOVE = Source(
    (
        "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip",
        "https://nlp.stanford.edu/data/wordvecs/glove.6B.zip",
    ),
    822,
)
# VQA-CP's own host is gone. The ids of its test questions survive in CSS-VQA (Chen et al. 2020).
_CSS = (
    "https://raw.githubusercontent.com/yanxinzju/CSS-VQA/da1cc1ddec2fbd9d66a62d6dc547427194ed8c78"
)
VQACP_TEST_IDS = Source((f"{_CSS}/util/qid2type_cpv2.json",), 5)
CIFAR = {
    "cifar10": _describe_cifar_file(10, "c32a1d4ab5d03f1284b67883e8d87530"),
    "cifar100": _describe_cifar_file(100, "03b5dce01913d631647c71ecec9e9cb8"),
}
PUBLISHED_COUNTS = {"vqacp-v2": (438_183, 219_928), "vqa-v2": (443_757, 214_354)}  # Train, test.
