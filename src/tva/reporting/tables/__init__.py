"""One module per table layout, with `build(rows, settings)`, which returns a `Grid`. `_*.py` is their shared code."""

from pathlib import Path

import pandas as pd

from tva import plugins
from tva.metrics.results import DIFFERENCE_SUFFIX
from tva.names import split_sweep_name
from tva.reporting import views
from tva.reporting.tables._cells import PERCENT, build_estimate_cell, describe_intervals, stack_defences
from tva.reporting.tables._grid import Grid, build_column, build_text_column, render_csv, render_latex, render_markdown
from tva.storage.files import write_text
from tva.study.report import LAYOUTS, Table


def write_table(rows: pd.DataFrame, settings: Table, stem: Path) -> None:
    """Write `stem` with the suffixes .csv, .md and .tex."""
    grid = build_table(rows, settings)
    for suffix, render in {"csv": render_csv, "md": render_markdown, "tex": render_latex}.items():
        write_text(Path(f"{stem}.{suffix}"), render(grid))


def build_table(rows: pd.DataFrame, settings: Table) -> Grid:
    return plugins.load_plugin(LAYOUTS, settings.layout)(rows, settings)


def build_difference_table(rows: pd.DataFrame) -> Grid | None:
    """Tabulate each attack's score minus the baseline's. Return None if the experiment has no baseline."""
    return stack_defences(rows, _build_difference_block) if (rows.versus != "").any() else None


def _build_difference_block(rows: pd.DataFrame) -> Grid:
    attacks = pd.Index(rows.attack[rows.versus != ""].unique())
    columns = [build_text_column("Attack", attacks)]
    for dataset, dataset_rows in views.group_by_dataset(rows):
        metric = views.get_primary_metric(dataset_rows)
        for victim, scores in views.select_overall(dataset_rows, metric + DIFFERENCE_SUFFIX).groupby(
            "victim", sort=False
        ):
            cells = {
                row.attack: build_estimate_cell(row, PERCENT, "+.2f", bold=row.ci_low > 0 or row.ci_high < 0)
                for row in scores.itertuples()
            }
            baseline, _ = split_sweep_name(scores.versus.iloc[0])
            group = f"{dataset}, {views.METRIC_LABELS[metric]} minus {baseline}'s (points)"
            columns.append(build_column(group, views.format_victim(victim), cells, attacks))
    legend = "Negative: stronger than the baseline. Bold: the confidence interval excludes zero."
    return Grid(columns, views.describe_datasets(rows), f"{legend} {describe_intervals(rows)}")
