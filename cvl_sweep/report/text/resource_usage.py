"""The time that a sweep took."""

import time

from cvl_sweep.results.formatting import format_duration
from cvl_sweep.results.table import Results


def describe_resource_usage(results: Results) -> str:
    """Returns the wall time, which leaves out pauses, and the CPU and GPU hours of the trials."""
    if not results.runs:
        seconds = sum(row["seconds"] for row in results.rows)
        return f"The trials trained for {format_duration(seconds)}. Wall time is unknown."
    wall_seconds = sum((run["ended_at"] or time.time()) - run["started_at"] for run in results.runs)
    cpu_hours, gpu_hours = (
        sum(row["seconds"] * float(row.get(key) or 0) for row in results.rows) / 3600
        for key in ("cpus", "gpus")
    )
    return (
        f"Wall time {format_duration(wall_seconds)}; the trials used {_format_hours(cpu_hours)} "
        f"CPU hours and {_format_hours(gpu_hours)} GPU hours."
    )


def _format_hours(hours: float) -> str:
    return f"{hours:.2g}" if hours < 10 else f"{hours:,.0f}"
