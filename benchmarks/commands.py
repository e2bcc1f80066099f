"""Each command on small and large generated input, and the overheads of a sweep.

python -m benchmarks.commands [--only NAME...]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import build_command, time_command
from benchmarks.workload import generate_store, write_images, write_questions
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.results.table import read_epochs, read_results
from cvl_sweep.sweep.storage.journal import Journal
from cvl_sweep.utils.machine import count_usable_cpus

TINY_MODEL = [
    "--set=model.hidden=8",
    "--set=model.embedding=8",
    "--set=train.epochs=1",
    "--set=sweep.confirm=0",
]


def print_cost(label: str, *arguments: object) -> None:
    cost = time_command(build_command(*arguments))
    print(f"{label:42}{cost.seconds:6.2f} s {cost.peak_megabytes:6.0f} MB", flush=True)


def time_bound_and_score() -> None:
    print_cost("--help", "--help")
    rng = np.random.default_rng(0)
    for rows in (1000, 1_000_000):
        table = np.column_stack([rng.random(rows), rng.lognormal(size=rows), np.arange(rows) // 4])
        np.savetxt("losses.csv", table, "%.6g", ",", header="loss,ratio,group", comments="")
        print_cost(f"bound, {rows:,} rows", "bound", "losses.csv", "--clip=10", "--gamma=0.05")
    for item_count in (1000, 220_000):
        _, annotations = write_questions(Path(), item_count, item_count // 5)
        Path("p.json").write_text(
            json.dumps([{"question_id": n, "answer": "yes"} for n in range(item_count)])
        )
        print_cost(
            f"score, {item_count:,} questions",
            "score",
            "--annotations",
            annotations,
            "--predictions=p.json",
        )


def time_training_commands(questions: int) -> None:
    store = generate_store(Path(f"store{questions}"), questions)
    size = (store / "regions.h5").stat().st_size / 1e6
    print_cost(f"data inspect, {size:,.0f} MB", "data", "inspect", store)
    fit_count = Store.open(store).manifest.questions["fit"]
    one_epoch = [f"--set=data={store}", "--set=train.epochs=1", f"--out=trial{questions}"]
    print_cost(f"train, an epoch of {fit_count:,} questions", "train", "vqacp", *one_epoch)
    print_cost(f"predict, {fit_count:,} questions", "predict", f"trial{questions}", "--split=fit")


def time_extraction() -> None:
    for item_count in (16, 1000):
        images = write_images(Path(f"images{item_count}"), item_count)
        print_cost(
            f"data extract, {item_count:,} images", "data", "extract", images, f"--out={images}.h5"
        )


def time_cifar_training(item_count: int = 2500) -> None:
    rng = np.random.default_rng(0)
    arrays = {}
    for split, size in (("train", item_count), ("test", item_count // 5)):
        arrays[f"x_{split}"] = rng.integers(256, size=(size, 32, 32, 3), dtype=np.uint8)
        arrays[f"y_{split}"] = np.arange(size) % 10
    np.savez("cifar.npz", **arrays)
    time_command(build_command("data", "import", "--cifar=cifar.npz", "--out=data/cifar10"))
    time_command(build_command("train", "cifar10", "--set=train.epochs=2", "--out=cifar"))
    epochs = json.loads(Path("cifar/epochs.json").read_text())["epochs"]
    erm, cvl = (epoch["metrics"]["train/questions_per_second"] for epoch in epochs)
    print(f"PreResNet18: {erm:.0f} images per second in the warm-up, {cvl:.0f} with CVL")


def time_result_commands(directory: str) -> None:
    trials = len(read_results(Path(directory)).rows)
    for command in ("status", "report"):
        print_cost(f"{command}, {trials:,} trials", command, directory)
    started = time.perf_counter()
    with subprocess.Popen(build_command("ui", directory), stdout=subprocess.PIPE) as ui:
        assert ui.stdout.readline().startswith(b"Open")
        print(f"{f'ui, {trials:,} trials':42}{time.perf_counter() - started:6.2f} s", flush=True)
        ui.terminate()


def time_first_step(label: str, *options: str) -> Path:
    """Times the first step by the journal's first epochs. Returns the sweep's directory."""
    directory, started = Path(tempfile.mkdtemp(dir="."), "sweep"), time.time()
    time_command(
        build_command("run", "vqacp", *options, "--set=sweep.confirm=0", f"--out={directory}")
    )
    ended = time.time()
    epochs = [record.history[0] for record in Journal(directory / "journal.jsonl").records]
    first_step_seconds = min(epoch.ended_at - epoch.seconds for epoch in epochs) - started
    print(
        f"{label}: first step after {first_step_seconds:.1f} s, end after {ended - started:.1f} s",
        flush=True,
    )
    return directory


def measure_shared_memory(store: Path) -> None:
    """The proportional set size of the feature file's mappings, over all of a sweep's processes."""
    for trials in (1, 8):
        options = [
            f"--set=resources.max_concurrent={trials}",
            "--set=train.epochs=99",
            "--set=sweep.scheduler=none",
            f"--set=data={store}",
        ]
        environment = {**os.environ, "CVL_SWEEP_CPUS": str(trials)}
        command = build_command(
            "run", "vqacp", *TINY_MODEL, *options, "--out", directory := Path(f"shared{trials}")
        )
        with psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment) as sweep:
            while (
                not (directory / "trials.parquet").exists()
                or sum(row["epochs"] > 0 for row in read_results(directory).rows) < trials
            ):
                time.sleep(0.5)
            maps = []
            for process in sweep.children(recursive=True):
                with suppress(psutil.Error):
                    maps += [
                        mapping
                        for mapping in process.memory_maps()
                        if mapping.path.endswith("regions.h5")
                    ]
            sweep.terminate()
        copies = sum(mapping.pss for mapping in maps) / (store / "regions.h5").stat().st_size
        print(f"{len(maps)} workers hold {copies:.2f} copies of the features", flush=True)


def measure_packing(store: Path) -> None:
    """The machine's full-size training rate, with one trial and with one trial per core."""
    for trials in (1, count_usable_cpus()):
        settings = [f"data={store}", "train.epochs=3", f"sweep.trials={trials}", "sweep.confirm=0"]
        settings += ["method.name=erm", "model.backbone=gru", "sweep.scheduler=none"]
        time_command(
            build_command(
                "run",
                "vqacp",
                *(f"--set={setting}" for setting in settings),
                f"--out=packed{trials}",
            )
        )
        epochs = read_epochs(Path(f"packed{trials}")).to_pandas().query("epoch > 1")
        rate = trials * epochs["train/questions_per_second"].mean()
        print(f"{trials} at a time: {rate:,.0f} questions per second in all", flush=True)


def measure_trial_overhead(trials: int) -> None:
    build_synthetic(Path("tiny"), images=100)
    options = [
        "--set=data=tiny",
        f"--set=sweep.trials={trials}",
        "--set=resources.max_concurrent=1",
    ]
    samples = {}
    with psutil.Popen(
        build_command("run", "vqacp", *TINY_MODEL, *options, "--out=many"),
        stdout=subprocess.DEVNULL,
    ) as sweep:
        for trial in (100, 200, trials - 110, trials - 10):
            while not Path(f"many/trials/{trial}/calibration.parquet").exists():
                time.sleep(0.02)
            samples[trial] = np.array(
                [time.time(), sum(sweep.cpu_times()[:2]), sweep.memory_info().rss / 1e6]
            )
    rows = read_results(Path("many")).rows
    for first, last in ((100, 200), (trials - 110, trials - 10)):
        wall, driver, _ = (samples[last] - samples[first]) / 100
        overhead = wall - np.mean([row["seconds"] for row in rows[first:last]])
        print(
            f"Trials {first} to {last}: overhead {overhead:.3f} s each, of which the driver",
            end=" ",
        )
        print(f"computes for {driver:.3f} s, at {samples[last][2]:.0f} MB")
    time_result_commands("many")


def time_startup() -> None:
    demo_directory = time_first_step("The demo", "--demo")
    store = generate_store(Path("store2000"), 2000)
    options = ["--set=sweep.trials=2", "--set=train.epochs=1"]
    time_first_step("Two full-size trials", f"--set=data={store}", *options)
    time_result_commands(str(demo_directory))


def main() -> None:
    benchmarks = {
        "scoring": time_bound_and_score,
        "features": lambda: [time_training_commands(questions) for questions in (1000, 20_000)],
        "images": time_extraction,
        "cifar": time_cifar_training,
        "starting": time_startup,
        "memory": lambda: measure_shared_memory(generate_store(Path("store"), 1000)),
        "packing": lambda: measure_packing(generate_store(Path("store6000"), 6000)),
        "trials": lambda: measure_trial_overhead(1000),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            benchmarks[name]()


if __name__ == "__main__":
    main()
