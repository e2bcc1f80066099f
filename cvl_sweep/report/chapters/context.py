"""What a report reads beside the sweeps: the store's questions, other models and images."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cvl_sweep.data.store.store import read_manifest
from cvl_sweep.errors import UserError
from cvl_sweep.report.analysis.entries import Entry
from cvl_sweep.report.errors.examples import Illustrator
from cvl_sweep.report.errors.external import score_prediction_file
from cvl_sweep.report.errors.questions import Questions, open_question_store
from cvl_sweep.results.store_location import find_store_location


@dataclass(frozen=True)
class Context:
    """The data behind one chapter.

    Attributes:
        questions: The store's questions; None if the store could not be read.
        store_error: Why it could not be read.
        metric_description: What the store calls accuracy, if that is known.
        external_entries: Models from outside the sweeps.
        illustrator: The images, if the user gave any.
    """

    questions: Questions | None = None
    store_error: str = ""
    metric_description: str = ""
    external_entries: Sequence[Entry] = field(default_factory=list)
    illustrator: Illustrator | None = None

    def describe_metric(self) -> str:
        return f"The metric is {self.metric_description}." if self.metric_description else ""


def load_context(
    directory: Path,
    fingerprint: str | None,
    *,
    data: str | None = None,
    train_entries: Sequence[Entry] = (),
    prediction_files: Mapping[str, Path] | None = None,
    illustrator: Illustrator | None = None,
) -> Context:
    """Reads the store of the sweep or trial in `directory`, or the store `data` if that is given.

    Raises:
        UserError: `data` or `prediction_files` was given and the store cannot be read, or another
            model's answers are not for this store's test set.
    """
    with ExitStack() as stack:
        try:
            location = data or find_store_location(directory)
            store = stack.enter_context(open_question_store(location, fingerprint))
            questions = Questions.from_store(store)
        except UserError as error:
            reason = str(error).partition("\n")[0].removesuffix(" Build one:")
            if data:
                raise
            if prediction_files:
                raise UserError(
                    f"--predictions needs the store. {reason} Name it with --data."
                ) from error
            return Context(store_error=reason, external_entries=train_entries)
        for entry in train_entries:
            _require_same_data(entry, store.manifest.fingerprint, questions, directory)
        entries = [
            score_prediction_file(label, path, store, questions)
            for label, path in (prediction_files or {}).items()
        ]
    description = store.manifest.metric_description
    return Context(questions, "", description, [*train_entries, *entries], illustrator)


def _require_same_data(
    entry: Entry, fingerprint: str, questions: Questions, reference: Path
) -> None:
    [run] = entry.runs
    is_same = not run.predictions or run.predictions["question_id"].equals(
        questions.test["question_id"]
    )
    with suppress(UserError):  # Its store is gone, or is the synthetic one.
        is_same &= read_manifest(str(run.row["data"])).fingerprint == fingerprint
    if not is_same:
        raise UserError(
            f"{entry.label}: was trained on other data than {reference}, so they cannot share a "
            "table. Report on them separately."
        )
