"""Commands for a sweep's driver, as files in its `commands/`, which any machine can write."""

import json
import time
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from cvl_sweep.errors import UserError, require_format
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.spec.config import Settings
from cvl_sweep.utils.files import make_directory, write_text

FORMAT = 1
STOPPED_BY_USER = "`cvl-sweep stop --trial` stopped it."
_POLL_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class Command:
    """A request. Its file stays until it has taken effect, so a kill cannot lose it."""

    name: str  # Equal requests to stop have the same name, so only one can be pending.
    action: Literal["stop", "stop-trial", "finish", "enqueue"]
    trial: int = -1
    variant: str = ""
    point: Settings = field(default_factory=dict)

    @classmethod
    def stop(cls) -> Self:
        return cls("stop", "stop")

    @classmethod
    def finish(cls) -> Self:
        return cls("finish", "finish")

    @classmethod
    def stop_trial(cls, trial_number: int) -> Self:
        return cls(f"stop-trial-{trial_number}", "stop-trial", trial_number)

    @classmethod
    def enqueue(cls, variant: str, point: Settings) -> Self:
        name = f"enqueue-{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        return cls(name, "enqueue", variant=variant, point=point)


class CommandQueue:
    def __init__(self, directory: SweepDirectory) -> None:
        self._path = directory.commands
        self._seen_names: set[str] = set()
        self._due_at = 0.0

    def submit(self, command: Command) -> bool:
        """Returns False if the same request is pending. Simultaneous ones merge into one."""
        if self._get_path(command).exists():
            return False
        make_directory(self._path)
        write_text(self._get_path(command), json.dumps({"format": FORMAT, **asdict(command)}))
        return True

    def list_pending(self) -> list[Command]:
        """Returns the commands by name, which puts enqueued trials in their order of arrival."""
        return list(filter(None, map(_read_command, sorted(self._path.glob("*.json")))))

    def poll(self) -> list[Command]:
        """Returns the commands that are new to this queue. It limits its own rate."""
        if time.monotonic() < self._due_at:
            return []
        self._due_at = time.monotonic() + _POLL_INTERVAL_SECONDS
        commands = [item for item in self.list_pending() if item.name not in self._seen_names]
        self._seen_names.update(command.name for command in commands)
        return commands

    def delete(self, command: Command) -> None:
        self._seen_names.discard(command.name)
        self._get_path(command).unlink(missing_ok=True)

    def _get_path(self, command: Command) -> Path:
        return self._path / f"{command.name}.json"


def _read_command(path: Path) -> Command | None:
    try:
        fields = json.loads(path.read_bytes())
        require_format(path, fields.pop("format"), FORMAT)
        return Command(**fields)
    except FileNotFoundError:  # The driver has just applied it.
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: is not a command that cvl-sweep wrote. Remove it.") from error
