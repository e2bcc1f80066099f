"""How many epoch results per second one sweep's driver can take.

    python -m benchmarks.driver [--workers 16] [--nodes 1] [--seconds 15] [--set KEY=VALUE]...

It runs the bundled `vqacp` search with the real Ray Tune, sampler, pruner, journal, tables and
MLflow store. Only training is replaced: each worker returns a real epoch's metrics, with noise, at
once. The workers share the machine with the driver, so the measured rate is a lower bound.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import build_command, time_command
from cvl_sweep import api
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.metrics import OBJECTIVES
from cvl_sweep.results.directory import EPOCHS, TRADEOFF
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.sweep.cluster.environment import configure_ray

EPOCH_SECONDS = 2  # Of the GPU trials for which the rate is converted to a GPU count.


def create_worker_class(template_directory: Path) -> type:
    """Returns a `TrialWorker` that replays the trial in `template_directory`."""
    from cvl_sweep.sweep.cluster.worker import REPORT, Report, TrialWorker

    template = Epoch(**json.loads((template_directory / EPOCHS).read_text())["epochs"][0])

    class ReplayWorker(TrialWorker):
        def step(self) -> dict[str, Report]:
            self._epoch_number += 1
            if self._epoch_number == self._task.spec.trial.train.last_epoch:
                shutil.copy(template_directory / TRADEOFF, self._task.directory)
            score = random.Random(self._task.trial_number).random() * random.uniform(0.9, 1)
            metrics = template.metrics | dict.fromkeys(OBJECTIVES, score)
            epoch = replace(
                template, number=self._epoch_number, metrics=metrics, ended_at=time.time()
            )
            return {REPORT: Report(epoch, {"worker": str(os.getpid())})}

    return ReplayWorker


class RateMeter:
    """Counts results from when every worker has reported, and then interrupts the sweep."""

    def __init__(self, worker_count: int, seconds: float) -> None:
        self._worker_count, self._seconds = worker_count, seconds
        self._workers: set[str] = set()
        self._start_clocks: list[float] = []
        self._result_count = 0

    def on_result(self, worker: str, trial_number: int) -> None:
        clocks = [time.perf_counter(), time.thread_time(), time.process_time()]
        self._workers.add(worker)
        if len(self._workers) < self._worker_count:
            return
        self._start_clocks = self._start_clocks or clocks
        self._result_count += 1
        wall, loop, process = (b - a for a, b in zip(self._start_clocks, clocks, strict=True))
        if wall >= self._seconds:
            rate, scale = self._result_count / wall, 1000 / self._result_count
            print(
                f"{rate:,.0f} results per second from {self._worker_count} workers, up to trial "
                f"{trial_number:,}: enough for {rate * EPOCH_SECONDS:,.0f} GPUs at {EPOCH_SECONDS} "
                f"seconds per epoch.\nCPU time per result: {loop * scale:.1f} ms in the event "
                f"loop, and {(process - loop) * scale:.1f} ms in MLflow's and Ray's threads.",
                file=sys.__stdout__,  # The sweep redirects `sys.stdout` to its log.
                flush=True,
            )
            raise KeyboardInterrupt


def start_nodes(stack: ExitStack, node_count: int, worker_count: int) -> str:
    """Starts a cluster of local `ray start` processes, and returns its address."""
    from tests.cluster.ray_cluster import TOKEN_VARIABLES, start_ray_cluster

    cluster = stack.enter_context(start_ray_cluster())
    for node_index in range(node_count):
        cluster.add_node(len(range(node_index, worker_count, node_count)))
    os.environ.update(TOKEN_VARIABLES)
    return cluster.address


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--nodes", type=int, default=1, help="above 1, uses `ray start`")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    os.environ["CVL_SWEEP_CPUS"] = str(options.workers)
    with ExitStack() as stack:
        # MLflow's thread may still be writing its backlog when the directory is removed.
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        )
        build_synthetic(directory / "store", images=100)
        overrides = [f"data={directory}/store", "model.hidden=8", "model.embedding=8"]
        train_options = [f"--set={override}" for override in (*overrides, "train.epochs=1")]
        time_command(build_command("train", "vqacp", *train_options, f"--out={directory}/trial"))
        stack.enter_context(chdir(directory))
        address = start_nodes(stack, options.nodes, options.workers) if options.nodes > 1 else None
        configure_ray(local=address is None)
        from cvl_sweep.sweep.cluster import tune_round

        meter, handle_report = (
            RateMeter(options.workers, options.seconds),
            tune_round.Round.on_report,
        )

        def count_report(self, task, report) -> bool:
            meter.on_result(report.worker["worker"], task.trial_number)
            return handle_report(self, task, report)

        worker_class = create_worker_class(directory / "trial")
        stack.enter_context(patch.object(tune_round, "TrialWorker", worker_class))
        stack.enter_context(patch.object(tune_round.Round, "on_report", count_report))
        overrides += ["sweep.trials=100000", "resources.gpus_per_trial=0", *options.set]
        with suppress(KeyboardInterrupt):
            api.run(api.load_spec("vqacp", overrides=overrides), address=address)


if __name__ == "__main__":
    main()
