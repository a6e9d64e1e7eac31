"""Each victim's score, beside the attack's update rule and a check mark for each loss that it uses."""

import math

import pandas as pd

from tva.reporting.tables._by_victim import build_columns, build_grid, build_victim_columns
from tva.reporting.tables._cells import describe_intervals, stack_defences
from tva.reporting.tables._grid import CHECK_MARK, Grid, build_text_column
from tva.study.report import Table

LOSS_LABELS = {"l1": "L1", "bicon": "Bi-con", "tc": "TC"}


def build(rows: pd.DataFrame, settings: Table) -> Grid:
    return stack_defences(rows, lambda defence_rows: _build_block(defence_rows, settings))


def _build_block(rows: pd.DataFrame, settings: Table) -> Grid:
    attacks = rows.drop_duplicates("attack")
    rules = ["" if math.isnan(momentum) else "MI-FGSM" if momentum else "I-FGSM" for momentum in attacks.momentum]
    loss_columns = [
        build_text_column(label, [CHECK_MARK if loss in losses.split("+") else "" for losses in attacks.losses])
        for loss, label in LOSS_LABELS.items()
    ]
    name_column, *score_columns = build_columns(rows, settings, build_victim_columns, ("losses", "has_momentum"))
    columns = [name_column, build_text_column("Base", rules), *loss_columns, *score_columns]
    return build_grid(rows, settings, columns, [describe_intervals(rows)])
