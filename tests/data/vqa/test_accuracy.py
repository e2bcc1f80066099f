import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvl_sweep.data.vqa import vocabulary
from cvl_sweep.data.vqa.accuracy import GroundTruth
from cvl_sweep.data.vqa.answer_text import RESPELLINGS, normalize_vqa_answer

SPELLINGS = st.sampled_from(["2", "two", "Two ", "a dog", "dog", "t-shirt", "t shirt", "cat"])
TEN_ANSWERS = st.one_of(
    st.lists(SPELLINGS, min_size=10, max_size=10), SPELLINGS.map(lambda one: [one] * 10)
)


def compute_official_score(answers, prediction):
    answers, prediction = [answer.strip() for answer in answers], prediction.strip()
    if len(set(answers)) > 1:
        answers, prediction = (
            list(map(normalize_vqa_answer, answers)),
            normalize_vqa_answer(prediction),
        )
    rest = (answers[:index] + answers[index + 1 :] for index in range(10))
    return np.mean([min(1, others.count(prediction) / 3) for others in rest])


@given(st.lists(TEN_ANSWERS, min_size=1, max_size=6))
def test_targets_are_the_official_score_of_each_answer(questions):
    answers = ["two", "dog", "t-shirt"]
    labels, scores = GroundTruth(pa.table({"answers": questions})).compute_targets(answers)
    for ground_truth, *target in zip(
        questions, labels.to_pylist(), scores.to_pylist(), strict=True
    ):
        actual = dict(zip(*target, strict=True))
        for label, answer in enumerate(answers):
            assert actual.get(label, 0) == pytest.approx(
                compute_official_score(ground_truth, answer)
            )


def test_a_single_answer_is_matched_after_normalising():
    ground_truth = GroundTruth(pa.table({"answers": [["Yes"], ["left lung"], ["a", "b"]]}))
    assert ground_truth.score(np.arange(3), pa.array(["yes.", "lung", "B"])).tolist() == [1, 0, 1]


def test_contractions_are_the_evaluators(shared):
    table = json.loads((shared / "scorer/contractions.json").read_text())
    effective = {key: value for key, value in table.items() if key == key.lower() != value}
    assert {key: value for key, value in RESPELLINGS.items() if not value.isdigit()} == effective


def test_an_answer_takes_its_commonest_spelling():
    modal = pa.array(["t-shirt"] * 2 + ["t shirt", "rare"] + ["yes"] * 4)
    assert vocabulary.build_answer_vocabulary(modal, 3) == ["yes", "t-shirt"]


def test_the_papers_text_rules():
    words = vocabulary.split_words(pa.array(["What's the Man's 2.5-ton T-shirt, then?", "a " * 20]))
    assert " ".join(words[0].as_py()) == "what 's the man 's 2.5-ton t-shirt then"
    assert len(words[1]) == 14
    tokens = vocabulary.split_words(pa.array(["often"] * 5 + ["seldom"] * 4))
    words = vocabulary.build_word_vocabulary(tokens)
    assert words == ["<unk>", "often"]
    assert vocabulary.encode_words(tokens, words).to_pylist()[4:6] == [[1], [0]]


def test_unicode_tokenizer_splits_scripts_that_have_no_spaces():
    questions = pa.array(["CT中有肺吗\uff1f", "¿Dónde está el café?", "What's a 2.5-ton T-shirt?"])
    words = vocabulary.split_words(questions, "unicode").to_pylist()
    assert words[:2] == [["ct", "中", "有", "肺", "吗"], ["dónde", "está", "el", "café"]]
    released = vocabulary.split_words(questions).to_pylist()
    assert (released[0], released[2]) == (["ct中有肺吗"], words[2])
