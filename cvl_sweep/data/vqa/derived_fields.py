"""Derives what a dataset's files do not state: the metric, modal answers and types."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.vqa import vocabulary
from cvl_sweep.data.vqa.accuracy import ANSWER_SCORES, FULL_SCORE_VOTES, find_modal_answers
from cvl_sweep.data.vqa.answer_text import fold_case, normalize_vqa_answer

MIN_TYPE_SIZE = 20
OTHER_TYPE = "none of the above"


def infer_metric(questions: pa.Table) -> str:
    """Several answers are annotators' votes if they usually repeat, and otherwise alternatives."""
    if ANSWER_SCORES in questions.column_names:
        return "soft"
    answers = columns.combine_chunks(questions["answers"])
    answers = answers.filter(columns.get_list_lengths(answers) > FULL_SCORE_VOTES)
    if not len(answers):
        return "match"
    codes, _ = columns.encode(columns.map_distinct(fold_case, answers.flatten()))
    ordered = np.sort(columns.pad_rows(codes, columns.get_list_lengths(answers), -1), axis=1)
    has_repeat = ((np.diff(ordered, axis=1) == 0) & (ordered[:, 1:] >= 0)).any(axis=1)
    return "leave-one-out" if has_repeat.mean() > 0.5 else "match"


def _classify_answer(answer: str) -> str:
    if not answer:
        return ""
    if normalize_vqa_answer(answer) in ("yes", "no"):
        return "yes/no"
    is_none = fold_case(answer) == "none"  # VQA's rules read it as 0.
    return "number" if normalize_vqa_answer(answer).isdigit() and not is_none else "other"


def _derive_question_types(questions: columns.Column, is_training: NDArray[np.bool_]) -> pa.Array:
    """Returns the first two words, or the first, where enough training questions begin so."""
    words = vocabulary.split_words(questions, "unicode", 2)
    types = pa.repeat(OTHER_TYPE, len(questions))
    for length in (1, 2):
        prefixes = pc.binary_join(pc.list_slice(words, 0, length), " ")
        codes, distinct = columns.encode(prefixes)
        counts = np.bincount(codes[is_training], minlength=len(distinct))
        types = pc.if_else(counts[codes] >= MIN_TYPE_SIZE, prefixes, types)
    return pc.if_else(pc.equal(types, ""), OTHER_TYPE, types)


def fill_derived_fields(
    questions: pa.Table, metric: str, is_training: NDArray[np.bool_]
) -> pa.Table:
    """Fills each empty `modal_answer`, `answer_type` and `question_type`.

    Training and evaluation questions must have types of one kind, as priors are per type. So if
    no training question states a type, all types are derived.
    """
    if pc.all(pc.equal(questions["question_type"].filter(is_training), "")).as_py():
        index = questions.column_names.index("question_type")
        questions = questions.set_column(index, "question_type", pa.repeat("", len(questions)))
    derivations = {
        "modal_answer": lambda: find_modal_answers(questions["answers"], metric),
        "answer_type": lambda: columns.map_distinct(_classify_answer, questions["modal_answer"]),
        "question_type": lambda: _derive_question_types(questions["question"], is_training),
    }
    for name, derive in derivations.items():
        is_empty = pc.equal(questions[name], "")
        if pc.any(is_empty).as_py():
            values = pc.if_else(is_empty, derive(), questions[name])
            questions = questions.set_column(questions.column_names.index(name), name, values)
    return questions
