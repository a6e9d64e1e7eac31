"""Findings on input defences and attack detectors."""

from collections.abc import Iterator

import pandas as pd

from tva.metrics.results import RECOVERED_SUFFIX
from tva.names import CLEAN, UNDEFENDED
from tva.reporting import views

RELIABLE_AUC = 0.95


def describe_defences(rows: pd.DataFrame) -> Iterator[str]:
    metric = views.get_primary_metric(rows)
    for defence, defence_rows in views.group_by_defence(rows):
        if defence == UNDEFENDED:
            continue
        changes = views.select_main_victim(views.select_overall(defence_rows, metric + RECOVERED_SUFFIX))
        clean_change = views.format_difference(changes[changes.attack == CLEAN].iloc[0])
        attacks = changes[~changes.attack.isin(views.CONTROLS)]
        gains = [f"{row.attack} ({100 * row.value:+.1f})" for row in attacks[attacks.ci_low > 0].itertuples()]
        effect = f"recovers points under {views.format_list(gains)}" if gains else "has no clear gain under any attack"
        yield f"The defence {defence} changes the clean {views.METRIC_LABELS[metric]} by {clean_change}, and {effect}."


def describe_detectors(rows: pd.DataFrame) -> Iterator[str]:
    for detector, scores in views.group_by_detector(rows):
        scores = views.select_main_condition(scores)
        aucs = scores[(scores.metric == "auc") & ~scores.attack.isin(views.CONTROLS)]
        verdicts = []
        if detected := list(aucs.attack[aucs.value >= RELIABLE_AUC]):
            verdicts.append(f"an AUC of {RELIABLE_AUC} or more on {views.format_list(detected)}")
        if missed := [f"{row.attack} ({row.value:.2f})" for row in aucs[aucs.value < RELIABLE_AUC].itertuples()]:
            comparison = "a lower AUC" if detected else f"an AUC below {RELIABLE_AUC}"
            verdicts.append(f"{comparison} on {views.format_list(missed)}")
        false_positive_rates = [
            f"{row.value:.0%} " + (f"with {row.nuisance.replace('-', ' ')}" if row.nuisance else "on clean sequences")
            for row in scores[scores.metric == "false_alarms"].itertuples()
        ]
        yield (
            f"On sequences of length {scores.length.iloc[0]}, the detector {detector} has {', and '.join(verdicts)}. "
            f"Its false positive rate is {views.format_list(false_positive_rates)}."
        )
