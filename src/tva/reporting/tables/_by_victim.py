"""Shared by the layouts with a row per attack and a column per data set and victim: scores, ablation and seeds."""

import math
from collections.abc import Callable, Iterable, Iterator

import pandas as pd

from tva.reporting import views
from tva.reporting.reported import load_remark, load_reported
from tva.reporting.tables._cells import (
    PERCENT,
    QUESTIONS_LEGEND,
    build_estimate_cell,
    build_number_cell,
    find_strongest,
)
from tva.reporting.tables._grid import Cell, Column, Grid, build_column, build_text_column
from tva.study.report import Table

type ColumnBuilder = Callable[[pd.DataFrame, pd.Index], Iterable[Column]]

PAPER_VICTIMS = ("ActionFormer", "TriDet", "DyFADet", "AdaTAD", "Avg.")


def build_estimate_cells(rows: pd.DataFrame, metric: str, strongest: set[str]) -> dict[str, Cell]:
    scores = views.select_overall(rows, metric).itertuples()
    return {row.attack: build_estimate_cell(row, PERCENT, bold=row.attack in strongest) for row in scores}


def build_victim_columns(
    rows: pd.DataFrame, attacks: pd.Index, metric: str | None = None, build_cells: Callable = build_estimate_cells
) -> Iterator[Column]:
    """Yield a column of `metric`, by default the primary one, for each victim of one data set."""
    metric = metric or views.get_primary_metric(rows)
    group = f"{rows.dataset.iloc[0]}, {views.METRIC_LABELS[metric]} (%)"
    for victim, scores in views.select_overall(rows, metric).groupby("victim", sort=False):
        strongest = set() if metric in ("false_matches", "unparsed") else find_strongest(scores, metric)
        cells = build_cells(rows[rows.victim == victim], metric, strongest)
        yield build_column(group, views.format_victim(victim), cells, attacks)


def build_columns(
    rows: pd.DataFrame, settings: Table, build_measured: ColumnBuilder, join_on: tuple[str, ...] = ("attack",)
) -> list[Column]:
    """Return the attack names, then each data set's measured and reported columns, whose rows match by `join_on`."""
    attacks = rows.drop_duplicates("attack")
    keys = pd.MultiIndex.from_frame(attacks.assign(has_momentum=attacks.momentum > 0)[list(join_on)])
    reported = {name.casefold(): values for name, values in _select_reported(rows, settings)}
    columns = [build_text_column("Attack", attacks.attack)]
    for dataset, dataset_rows in views.group_by_dataset(rows):
        columns += build_measured(dataset_rows, pd.Index(attacks.attack))
        if dataset.casefold() in reported:
            columns += _build_reported_columns(reported.pop(dataset.casefold()), keys)
    for values in reported.values():
        columns += _build_reported_columns(values, keys)
    return columns


def build_grid(rows: pd.DataFrame, settings: Table, columns: list[Column], legend: list[str]) -> Grid:
    """Attach the notes, and the layout's `legend` sentences between those common to the three layouts."""
    sentences = ["Bold: the strongest attack.", *legend]
    if views.has_questions(rows):
        sentences += ["Scores of questions are means over tasks.", QUESTIONS_LEGEND]
    if settings.reported:
        number = settings.reported.removeprefix("table")
        sentences.append(f"Reported: average mAP from the TVA paper's Table {number} (VideoMAE-B), not measured here.")
        sentences.append(load_remark(settings.reported))
    return Grid(columns, views.describe_datasets(rows), " ".join(sentences).strip())


def _select_reported(rows: pd.DataFrame, settings: Table) -> list[tuple[str, pd.DataFrame]]:
    """Select the paper's values for the data sets in `rows`, or else for the paper's first data set."""
    if not settings.reported:
        return []
    reported = load_reported(settings.reported)
    groups = list(views.group_by_dataset(reported[reported.defence == rows.defence.iloc[0]]))
    datasets = set(map(str.casefold, rows.dataset))
    return [(name, values) for name, values in groups if name.casefold() in datasets] or groups[:1]


def _build_reported_columns(reported: pd.DataFrame, keys: pd.MultiIndex) -> Iterator[Column]:
    group = f"Reported in the paper on {reported.dataset.iloc[0]} (%)"
    for victim in PAPER_VICTIMS:
        cells = {
            tuple(row[keys.names]): build_number_cell(row[victim], std=row.get(f"{victim} sd", math.nan))
            for _, row in reported.iterrows()
        }
        yield build_column(group, victim, cells, keys, reported=True)
