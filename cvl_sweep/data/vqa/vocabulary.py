"""Tokenizes questions, and builds the word and answer vocabularies."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.data.vqa.accuracy import ANSWER_METRICS
from cvl_sweep.data.vqa.answer_text import trim

MAX_WORD_COUNT = 14  # The paper's limit, for VQA.
MAX_LONG_WORD_COUNT = 128  # The limit for every other dataset.
MIN_WORD_COUNT = 5
MIN_ANSWER_COUNT = 9
UNKNOWN = "<unk>"  # Word 0.

# A grapheme cluster of a script that is written without spaces, such as Chinese or Thai.
_UNSPACED_GRAPHEME = r"(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}])\X"
_NON_ASCII_PUNCTUATION = r"(?![\x00-\x7f\u2019])\p{Punctuation}"


def _segment_unicode(text: str) -> str:
    """Puts spaces between the tokens of `text` that no space separates."""
    if text.isascii():
        return text
    import regex

    text = regex.sub(_NON_ASCII_PUNCTUATION, " ", unicodedata.normalize("NFKC", text))
    return regex.sub(_UNSPACED_GRAPHEME, r" \g<0> ", text)


# Models store the key. Both tokenizers give the same words for ASCII text.
TOKENIZERS: dict[str, Callable[[str], str]] = {
    "whitespace": partial(unicodedata.normalize, "NFKC"),
    "unicode": _segment_unicode,
}


def split_words(
    questions: columns.Column, tokenizer: str = "whitespace", max_word_count: int = MAX_WORD_COUNT
) -> pa.ListArray:
    """Returns each question's lower-cased words. A possessive 's is a word, as in GloVe.

    The defaults are the rules of format 1. Pass a store's or a model's `text_rules` as keywords.
    """
    text = pc.utf8_lower(columns.combine_chunks(questions))
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = columns.map_distinct(TOKENIZERS[tokenizer], text)
    text = pc.replace_substring(text, "\u2019", "'")
    text = pc.replace_substring_regex(text, r"'s\b", " 's")
    text = pc.replace_substring_regex(text, r'[?!,;"()\x{201C}\x{201D}]|\.(\s|$)', " ")
    return pc.list_slice(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text)), 0, max_word_count)


def _list_frequent(counts: Counter[str], min_count: int) -> list[str]:
    ranked = sorted(counts, key=lambda text: (-counts[text], text))
    return [text for text in ranked if counts[text] >= min_count]


def _count_values(column: columns.Column) -> Counter[str]:
    codes, texts = columns.encode(column)
    return Counter(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))


def build_word_vocabulary(words: pa.ListArray) -> list[str]:
    frequent = _list_frequent(_count_values(words.flatten()), MIN_WORD_COUNT)
    return [UNKNOWN, *(word for word in frequent if word not in (UNKNOWN, ""))]


def encode_words(words: pa.ListArray, vocabulary: list[str]) -> pa.ListArray:
    ids = np.maximum(columns.find_indices(words.flatten(), vocabulary), 0)
    return columns.build_list_array(ids, columns.get_list_lengths(words))


def build_answer_vocabulary(
    modal_answers: columns.Column, min_count: int, metric: str = "vqa"
) -> list[str]:
    """Returns the answers that are modal at least `min_count` times, most frequent first.

    Answers that `metric` treats as equal take their most frequent spelling, because VQA's metric
    does not normalise a unanimous answer.
    """
    normalize = ANSWER_METRICS[metric].normalize
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, count in _count_values(modal_answers).items():
        spellings[normalize(text)][trim(text)] += count
    totals = Counter({answer: counts.total() for answer, counts in spellings.items()})
    return [_list_frequent(spellings[answer], 1)[0] for answer in _list_frequent(totals, min_count)]
