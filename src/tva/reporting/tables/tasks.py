"""Attack success rates on questions: a row per task and a column per attack, in a block per data set and victim."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from tva.errors import TvaError
from tva.names import AVERAGE, CLEAN
from tva.reporting import views
from tva.reporting.reported import load_remark, load_reported
from tva.reporting.tables import _cells
from tva.reporting.tables._cells import PERCENT, build_estimate_cell, build_number_cells, find_strongest
from tva.reporting.tables._grid import Cell, Column, Grid, build_text_column
from tva.study.report import Table

# This table of the paper shows only some of the tasks that it averages.
EXCERPT_TABLE = "table2"


@dataclass(frozen=True)
class TaskRow:
    labels: dict[str, str]
    name: str
    counts: str
    measured: dict[str, Cell]
    """By attack or control."""
    reported: dict[str, Cell]


def build(rows: pd.DataFrame, settings: Table) -> Grid:
    return _cells.stack_defences(rows, lambda defence_rows: _build_block(defence_rows, settings))


def _build_block(rows: pd.DataFrame, settings: Table) -> Grid:
    task_rows: list[TaskRow] = []
    for dataset, dataset_rows in views.group_by_dataset(rows):
        if not views.has_questions(dataset_rows):
            raise TvaError(f"`layout: tasks` needs a victim's answers to questions, and data set {dataset!r} has none")
        for _, victim_rows in dataset_rows[~dataset_rows.victim.isin(["", AVERAGE])].groupby("victim", sort=False):
            task_rows += _build_task_rows(victim_rows, settings)

    columns = [
        build_text_column("Task", [row.name for row in task_rows]),
        build_text_column("Questions", [row.counts for row in task_rows]),
    ]
    for attack in rows.attack.unique():
        group = "Accuracy (%)" if attack == CLEAN else "Success rate (%)"
        columns.append(Column(group, attack, [row.measured.get(attack, Cell()) for row in task_rows]))
    legend = [
        "Questions: scored, of those expected.",
        _cells.SUCCESS_RATE_LEGEND,
        f"{views.AVERAGE_LABEL}: the mean over all tasks where a rate is defined, shown or not.",
        _cells.QUESTIONS_LEGEND,
        "Each block's last row gives their fraction, as a mean over tasks. Bold: the strongest attack.",
        _cells.describe_intervals(rows),
    ]
    if settings.reported:
        reported, number = load_reported(settings.reported), settings.reported.removeprefix("table")
        pairs = ", ".join((reported.surrogate + " to " + reported.victim).unique())
        group = f"Reported in the paper, {pairs} (%)" if reported.victim.nunique() == 1 else "Reported in the paper (%)"
        for attack in reported.select_dtypes("number"):
            columns.append(
                Column(group, attack, [row.reported.get(attack, Cell()) for row in task_rows], reported=True)
            )
        legend.append(f"Reported: success rates from the TVA paper's Table {number} ({pairs}), not measured here.")
        legend.append(load_remark(settings.reported))
    return Grid(columns, views.describe_datasets(rows), " ".join(legend), [row.labels for row in task_rows])


def _build_task_rows(rows: pd.DataFrame, settings: Table) -> Iterator[TaskRow]:
    """Yield one victim's tasks, their mean, and its rate of unparsed replies."""
    first, reported = rows.iloc[0], _build_reported_cells(settings, rows.victim.iloc[0])
    clean, metric = rows[rows.attack == CLEAN], views.get_primary_metric(rows)
    accuracy, success_rates = views.select_per_task(clean, metric), views.select_per_task(rows, "success_rate")
    tasks = [task for task in clean.task.unique() if task]
    defined_count = success_rates.task[success_rates.value.notna() & (success_rates.task != "")].nunique()
    labels = {
        "Data set": first.dataset,
        "Surrogate": first.surrogate,
        "Victim": first.victim,
        "Protocol": first.protocol,
        "Tasks with a success rate": f"{defined_count} of {len(tasks)}",
    }
    shown_tasks = [task for task in reported if task in tasks]
    if settings.reported != EXCERPT_TABLE or not shown_tasks:
        shown_tasks += [task for task in tasks if task not in reported]
    for task in [*shown_tasks, ""]:
        rates = success_rates[success_rates.task == task]
        strongest = find_strongest(rates[rates.value > 0], "success_rate")
        measured = {
            row.attack: build_estimate_cell(row, PERCENT, bold=row.attack in strongest)
            for row in [*accuracy[accuracy.task == task].itertuples(), *rates.itertuples()]
        }
        counts = views.format_counts(clean[clean.task == task])
        yield TaskRow(labels, task or views.AVERAGE_LABEL, counts, measured, reported.get(task, {}))
    unparsed = views.select_overall(rows, "unparsed").set_index("attack").value
    yield TaskRow(labels, "Unparsed replies", "", build_number_cells(PERCENT * unparsed), {})


def _build_reported_cells(settings: Table, victim: str) -> dict[str, dict[str, Cell]]:
    """Return the paper's cells by task and attack. If its table has several victims, use the one named `victim`."""
    if not settings.reported:
        return {}
    reported = load_reported(settings.reported).set_index("task")
    if reported.victim.nunique() > 1:
        reported = reported[reported.victim.str.casefold() == victim.casefold()]
    return {task: build_number_cells(rates) for task, rates in reported.select_dtypes("number").iterrows()}
