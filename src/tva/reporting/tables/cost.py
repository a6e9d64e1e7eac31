"""Each attack's cost: its passes through the surrogate, and its wall time."""

import pandas as pd

from tva.names import BLANK, CLEAN
from tva.reporting import views
from tva.reporting.reported import load_reported
from tva.reporting.tables._cells import build_estimate_cell, build_number_cells, describe_intervals
from tva.reporting.tables._grid import Grid, build_column, build_text_column
from tva.study.report import Table


def build(rows: pd.DataFrame, settings: Table) -> Grid:
    attacks = [attack for attack in rows.attack.unique() if attack not in (CLEAN, BLANK)]
    columns = [build_text_column("Attack", attacks)]
    for dataset, dataset_rows in views.group_by_dataset(rows):
        passes = build_number_cells(views.select_overall(dataset_rows, "passes").set_index("attack").value, "g")
        timings = views.select_overall(dataset_rows, "seconds_per_clip").itertuples()
        seconds = {row.attack: build_estimate_cell(row, 1) for row in timings}
        columns.append(build_column(dataset, "Passes a clip", passes, attacks))
        columns.append(build_column(dataset, "Seconds a clip", seconds, attacks))
    legend = f"A pass goes forward and backward through the surrogate. {describe_intervals(rows)}"
    if settings.reported:
        costs = load_reported(settings.reported).set_index("attack")
        passes, seconds = build_number_cells(costs.passes_per_step, "g"), build_number_cells(costs.seconds_per_clip)
        columns.append(build_column("Reported in the paper", "Passes a step", passes, attacks, reported=True))
        columns.append(build_column("Reported in the paper", "Seconds a clip", seconds, attacks, reported=True))
        legend += (
            " Reported: the TVA paper's Table 10 (SigLIP on SEED-Bench, 20 steps, an NVIDIA A40), not measured here."
            " Seconds depend on the hardware, so compare only their ratios."
        )
    return Grid(columns, views.describe_datasets(rows), legend)
