"""The callback through which long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task's name, the number of completed units, and the total number."""


def ignore_progress(task: str, done: int, total: int) -> None:
    pass
