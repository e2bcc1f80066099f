"""`bound`: the bounds of a sweep's trial, or of a table of per-example results."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from cvl_sweep.cli.display.output import (
    Json,
    create_console,
    print_fields,
    print_json,
    print_paragraph,
    print_table,
)
from cvl_sweep.errors import UserError

MAX_ROW_COUNT = 15


def bound(
    path: Annotated[
        Path,
        typer.Argument(
            help="A sweep directory, or a CSV or Parquet file: loss, optionally ratio and group."
        ),
    ],
    clip: Annotated[
        float | None, typer.Option(help="The weight cap, M. [default for a sweep: the trial's]")
    ] = None,
    gamma: Annotated[
        float | None, typer.Option(help="The probability that a bound fails, γ. [default: 0.05]")
    ] = None,
    log_cover: Annotated[
        float | None, typer.Option(help="log ε. [default: 0, or for a sweep the trial's]")
    ] = None,
    trial: Annotated[
        int | None, typer.Option(min=0, help="For a sweep. [default: the selected trial]")
    ] = None,
    max_group_size: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**12,
            help="For a file: no group in the population is larger. The certificate then covers "
            "the risk per example, and not the mean over groups.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Explain a sweep's bounds, or bound the risk from per-example results.

    \b
    cvl-sweep bound sweeps/vqacp
    cvl-sweep bound losses.csv --clip 10 --gamma 0.05
    """
    from cvl_sweep.bounds import COMMON_GAMMA
    from cvl_sweep.data.readers.losses import check_bound_settings

    gamma = COMMON_GAMMA if gamma is None else gamma
    check_bound_settings(
        {"--clip": 1 if clip is None else clip, "--gamma": gamma, "--log-cover": log_cover or 0}
    )
    if not path.exists():
        raise UserError(f"{path}: No such file or directory. Check the path.")
    if path.is_dir():
        if max_group_size is not None:
            raise UserError(f"{path}: a sweep records its group size limit. Omit --max-group-size.")
        _print_sweep_bounds(path, trial, clip, gamma, log_cover, as_json)
    elif trial is not None:
        raise UserError(f"{path}: is a file, and --trial needs a sweep directory. Omit --trial.")
    elif clip is None:
        raise UserError(f"{path}: a file needs --clip, the weight cap M. Without ratios, pass 1.")
    else:
        _print_file_bounds(path, clip, gamma, log_cover or 0, max_group_size, as_json)


def _print_file_bounds(
    path: Path, M: float, gamma: float, log_cover: float, max_group_size: int | None, as_json: bool
) -> None:
    from cvl_sweep.bounds import compute_bounds, describe_coverage
    from cvl_sweep.data.readers.losses import read_examples

    examples = read_examples(path, max_group_size)
    fields: dict[str, Any] = asdict(compute_bounds(examples, M, gamma, log_cover))
    coverage = describe_coverage(examples)
    is_grouped = fields["n"] < len(examples.loss)
    if is_grouped:
        fields["examples"] = len(examples.loss)
        if examples.design.sampling is None:
            coverage += " Pass it as --max-group-size."
    if is_grouped or not as_json:
        fields["coverage"] = coverage
    print_fields(fields, as_json)


def _print_sweep_bounds(
    directory: Path,
    trial_number: int | None,
    M: float | None,
    gamma: float,
    log_cover: float | None,
    as_json: bool,
) -> None:
    from cvl_sweep.report.analysis.explanation import explain_trial
    from cvl_sweep.report.analysis.recomputed import read_valid_results
    from cvl_sweep.report.tables import bound_tables
    from cvl_sweep.report.text.bound_sentences import SHIFT_CAVEAT, is_vacuous
    from cvl_sweep.results import formatting
    from cvl_sweep.results.selection import select_best_trial

    results = read_valid_results(directory)
    if trial_number is None:
        row = select_best_trial(results.rows, results.objective)
        message = "no search trial has finished. Pass --trial N"
    else:
        row = next((row for row in results.rows if row["trial"] == trial_number), None)
        message = f"has no trial {trial_number}. Pass --trial from 0 to {len(results.rows) - 1}"
    if row is None:
        raise UserError(f"{directory}: {message}.")
    if (explanation := explain_trial(directory, row, M, gamma, log_cover)) is None:
        raise UserError(
            f"{directory}: trial {row['trial']} has no calibration.parquet. A refit has none, and "
            "other trials write it after their first epoch. Pass another --trial."
        )
    if as_json:
        print_json({"synthetic": results.synthetic, **asdict(explanation)})
        return
    console = create_console()
    bounds = {"shifted": explanation.shifted} if explanation.shifted is not None else {}
    bounds |= {name: explanation.bounds[name] for name in explanation.gap_parts}
    values = [
        f"{name} {value:.3f}" + (" (vacuous)" if is_vacuous(value) else "")
        for name, value in sorted(bounds.items(), key=lambda item: is_vacuous(item[1]))
    ]
    if explanation.test_risk is not None:
        values.append(f"test risk {explanation.test_risk:.3f}")
    heading = (
        f"{formatting.format_title(results)}, trial {row['trial']}, at γ = {gamma:g} and "
        f"{bound_tables.format_cap(explanation.M)}: {', '.join(values)}"
    )
    print_paragraph(console, "", heading)
    caveats = [SHIFT_CAVEAT] if "shifted" in bounds else []
    for paragraph in (*caveats, *explanation.advice.values(), explanation.coverage):
        print_paragraph(console, paragraph)
    tables = bound_tables.build_explanation_tables(explanation)
    for table in (bound_tables.build_method_table(results), *tables):
        if (omitted_count := len(table.rows) - MAX_ROW_COUNT) > 0:
            caption = f"--json has the other {omitted_count} rows. {table.caption}"
            table = replace(table, rows=table.rows[:MAX_ROW_COUNT], caption=caption)
        if table.rows:
            print_table(console, table, formatting.format_synthetic_label(results.synthetic))
