"""The forms in which metrics compare answers."""

import re
import unicodedata

_MARKS = frozenset(';/[]"{}()=+\\_-><@`,?!')
_DIGITS_AROUND_COMMA = re.compile(r"[0-9],[0-9]")
_PERIOD = re.compile(r"\.(?![0-9])")
_MAX_PERIOD_COUNT = 32  # The evaluator passes a flag whose value is 32 where a count belongs.
_ARTICLES = frozenset({"a", "an", "the"})
_NUMBERS = "zero one two three four five six seven eight nine ten"

# Each stem is followed by the endings with which the evaluator knows it.
_CONTRACTED = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were"
    " wo would",
    "n't've": "could had might should would",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who you y'all",
    "'ll": "how it somebody someone something they what who why you y'all",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "'ve": "could might must not should they we what where who would you",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}


def _build_respellings() -> dict[str, str]:
    """Number words to digits, and contractions that lack one apostrophe to their spelling."""
    words = [stem + ending for ending, stems in _CONTRACTED.items() for stem in stems.split()]
    contractions = {
        word[:index] + word[index + 1 :]: word
        for word in words
        for index, letter in enumerate(word)
        if letter == "'"
    }
    digits = {word: str(value) for value, word in enumerate(_NUMBERS.split())}
    # The evaluator has this one contraction the wrong way round.
    return {**contractions, "somebody'd": "somebodyd", **digits, "none": "0"}


RESPELLINGS = _build_respellings()


def trim(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def normalize_unicode(answer: str) -> str:
    """Removes outer spaces, and composes characters (NFC)."""
    return unicodedata.normalize("NFC", trim(answer))


def fold_case(answer: str) -> str:
    """Removes only differences of letter case, outer spaces and Unicode form."""
    return normalize_unicode(unicodedata.normalize("NFD", answer).casefold())


def normalize_vqa_answer(answer: str) -> str:
    """The official VQA evaluator's form (Antol et al. 2015): no case, punctuation or articles."""
    original = text = trim(answer)
    for mark in _MARKS.intersection(original):
        spaced = f"{mark} " in original or f" {mark}" in original
        text = text.replace(mark, "" if spaced or _DIGITS_AROUND_COMMA.search(original) else " ")
    words = _PERIOD.sub("", text, count=_MAX_PERIOD_COUNT).lower().split()
    return " ".join(RESPELLINGS.get(word, word) for word in words if word not in _ARTICLES)
