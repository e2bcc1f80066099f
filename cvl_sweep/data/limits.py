"""The largest input that is accepted. Full VQA v2 has 204,721 images and 1.1 million questions."""

from cvl_sweep.errors import UserError

MAX_IMAGE_COUNT = 5_000_000
MAX_REGION_COUNT = 1024
MAX_DIM = 16_384
MAX_QUESTION_COUNT = 10_000_000
MAX_ANSWER_COUNT = 100  # For one question.
MAX_TEXT_BYTES = 2 * 10**9  # In one file of questions, answers or results.
MAX_ID_LIST_BYTES = 500 * 10**6


def require_within_limit(location: object, count: int, limit: int, unit: str, hint: str) -> None:
    if count > limit:
        raise UserError(f"{location}: has {count:,} {unit}, over the limit of {limit:,}. {hint}")


def require_row_count(location: object, count: int, unit: str = "rows") -> None:
    require_within_limit(location, count, MAX_QUESTION_COUNT, unit, "Use a part of the dataset.")


def require_image_count(location: object, count: int) -> None:
    require_within_limit(location, count, MAX_IMAGE_COUNT, "images", "Use a part of the dataset.")
