"""Attack detection metrics: a row per attack and condition, in a block per data set and detector."""

from collections.abc import Iterator

import pandas as pd

from tva.names import CLEAN
from tva.reporting import views
from tva.reporting.reported import load_remark, load_reported
from tva.reporting.tables._cells import PERCENT, build_estimate_cell, build_number_cells, describe_intervals
from tva.reporting.tables._grid import BlockLabels, Cell, Column, Grid, build_column, build_text_column, stack_grids
from tva.study.report import Table

ROW_KEYS = ["attack", "nuisance", "length", "injected"]
FALSE_POSITIVE_RATES = (0.01, 0.05)
REPORTED_FORMATS = {"AUC": ".3f", "Accuracy (%)": ".1f", "Recall (%)": ".0f"}
LEGEND = (
    "Each attack's sequences are set against the same sequences clean. Accuracy and the flagged fraction are at the "
    "threshold fitted on the training videos; on clean lines, what is flagged is a false alarm. A detection rate is a "
    "point of the test videos' ROC curve, and is coarse where there are few sequences."
)


def build(rows: pd.DataFrame, settings: Table) -> Grid:
    blocks: dict[BlockLabels, Grid] = {
        (("dataset", dataset), ("detector", detector)): _build_block(scores, dataset_rows, settings)
        for dataset, dataset_rows in views.group_by_dataset(rows)
        for detector, scores in views.group_by_detector(dataset_rows)
    }
    grid = stack_grids(blocks)
    legend = [LEGEND, describe_intervals(rows), load_remark(settings.reported or "")]
    return Grid(grid.columns, views.describe_datasets(rows), " ".join(legend).strip(), grid.labels)


def _build_block(scores: pd.DataFrame, dataset_rows: pd.DataFrame, settings: Table) -> Grid:
    scores = scores.fillna({"injected": 0})

    def select_metrics(*metrics: str) -> pd.DataFrame:
        return scores[scores.metric.isin(metrics)]

    conditions = select_metrics("auc", "false_alarms")[ROW_KEYS].drop_duplicates()
    conditions = conditions.sort_values("attack", key=lambda names: names.factorize()[0], kind="stable")

    def join_column(group: str, name: str, values: pd.DataFrame, scale: int = PERCENT) -> Column:
        # The metrics of an attack itself do not depend on the detector's condition.
        keys = ["attack"] if group == "Attack" else ROW_KEYS
        matches = conditions[keys].merge(values, how="left", on=keys).itertuples()
        format_spec = ".1f" if scale == PERCENT else ".3f"
        cells = [Cell() if pd.isna(row.metric) else build_estimate_cell(row, scale, format_spec) for row in matches]
        return Column(group, name, cells)

    columns = [*_build_label_columns(conditions, dataset_rows), join_column("ROC", "AUC", select_metrics("auc"), 1)]
    for rate in FALSE_POSITIVE_RATES:
        roc_points = scores[scores.false_alarm_rate == rate]
        columns.append(join_column("ROC", f"Detected at {rate:.0%} false alarms (%)", roc_points))
    columns.append(join_column("At the threshold (%)", "Accuracy", select_metrics("detector_accuracy")))
    columns.append(join_column("At the threshold (%)", "Flagged", select_metrics("recall", "false_alarms")))
    if (dataset_rows.injected.dropna() == 1).all():
        label, effects = views.compute_attack_effect(dataset_rows)
        columns.append(join_column("Attack", f"{label.capitalize()} (%)", effects))
        if len(correlations := views.select_overall(dataset_rows, "shift_correlation")):
            columns.append(join_column("Attack", "Shift correlation", correlations, 1))
    if settings.reported:
        reported = load_reported(settings.reported).set_index(["detector", "attack", "injected"])
        keys = [(scores.defence.iloc[0], row.attack, row.injected) for row in conditions.itertuples()]
        for name, format_spec in REPORTED_FORMATS.items():
            cells = build_number_cells(reported[name], format_spec)
            columns.append(build_column("Reported in the article", name, cells, keys, reported=True))
    return Grid(columns, [], "")


def _build_label_columns(conditions: pd.DataFrame, dataset_rows: pd.DataFrame) -> Iterator[Column]:
    rows = list(conditions.itertuples())
    yield build_text_column("Attack", [", ".join(filter(None, [row.attack, row.nuisance])) for row in rows])
    yield build_text_column("Length", map(str, conditions.length))
    if (dataset_rows.injected < 1).any():
        yield build_text_column("Injected", ["" if row.attack == CLEAN else f"{row.injected:.0%}" for row in rows])
