"""The callback through which a running sweep reports its progress."""

from cvl_sweep.results.table import Results


class Watcher:
    """Base callback for sweep events. Every hook is a no-op."""

    def note(self, text: str) -> None:
        """Receives a message for the user, such as why the sweep paused."""

    def update(self, results: Results) -> None:
        """Receives a new snapshot of the sweep, at most twice a second."""
