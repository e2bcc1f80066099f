"""LLaVA's training conversations, and its evaluation prompts, which have no answers."""

import re
from itertools import pairwise

import msgspec

from cvl_sweep.data.readers.datasets.layout import DatasetLayout, QuestionFile, build_rows
from cvl_sweep.data.readers.tables.base import TableFile
from cvl_sweep.data.readers.tables.cells import convert_to_text
from cvl_sweep.data.readers.tables.json_file import JsonFile
from cvl_sweep.errors import UserError

_INSTRUCTION = re.compile(r"(Answer|Reply|Respond|Give|Provide|Please|Use|When)\b.*[^?]")


class _Turn(msgspec.Struct, gc=False):
    value: str
    speaker: str = msgspec.field(name="from")


class _Conversation(msgspec.Struct, gc=False):
    conversations: list[_Turn]
    image: str | None = None


def _extract_question(prompt: str) -> str:
    """Removes the `<image>` token, and the later lines that prescribe the answer's format."""
    first, *others = map(str.strip, prompt.replace("<image>", "").strip().split("\n"))
    return " ".join([first, *(line for line in others if not _INSTRUCTION.fullmatch(line))])


def _read_conversations(file: JsonFile) -> QuestionFile:
    """Each human turn with its reply is one question. A record's `id` is not unique."""
    records = file.decode(_Conversation)
    exchanges = [
        (index, record.image, _extract_question(prompt.value), [reply.value])
        for index, record in enumerate(records)
        for prompt, reply in pairwise(record.conversations)
        if record.image and prompt.speaker == "human" and reply.speaker != "human"
    ]
    if not exchanges:
        raise UserError(f"{file.path}: has no conversation about an image. Check the file.")
    indices, images, questions, answers = map(list, zip(*exchanges, strict=True))
    rows = build_rows(
        lambda row: file.locate(indices[row]), image=images, question=questions, answers=answers
    )
    notices = []
    if text_only_count := sum(not record.image for record in records):
        notices.append(f"{file.path}: left out {text_only_count:,} conversations without an image.")
    return QuestionFile(rows, "LLaVA", None, has_ids=False, notices=notices)


def read_llava(file: TableFile) -> QuestionFile:
    if isinstance(file, JsonFile) and file.has_columns("conversations"):
        return _read_conversations(file)
    cells = file.read(["question_id", "image", "text"], ["answer"])
    prompts = convert_to_text(cells["text"], file.locate).to_pylist()
    rows = build_rows(
        file.locate,
        question_id=cells["question_id"],
        image=cells["image"],
        question=list(map(_extract_question, prompts)),
        answers=cells.get("answer"),
    )
    return QuestionFile(rows, "LLaVA", None)


def _is_llava(file: TableFile) -> bool:
    has_prompts = file.has_columns("question_id", "image", "text")
    return not file.has_columns("question") and (has_prompts or file.has_columns("conversations"))


LAYOUT = DatasetLayout(_is_llava, read_llava)
