"""An experiment's sweep: each attack's score as a function of epsilon or of its number of passes."""

from collections.abc import Iterator

import pandas as pd

from tva.names import CLEAN, NOISE, UNDEFENDED, split_sweep_name
from tva.reporting import views


def get_swept_setting(rows: pd.DataFrame) -> str | None:
    """Return `epsilon`, `steps`, or None if the experiment has no sweep."""
    suffixes = (split_sweep_name(name)[1] for name in rows.attack.unique())
    return next((suffix[1:].partition("=")[0] for suffix in suffixes if suffix), None)


def build_curves(scores: pd.DataFrame, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each attack's points among one victim's `scores`, sorted by a new column `cost`: epsilon or passes."""
    passes = views.select_overall(rows, "passes").set_index("attack").value
    cost = scores.epsilon if get_swept_setting(rows) == "epsilon" else scores.attack.map(passes)
    points = scores.assign(cost=cost)[cost > 0]
    for attack, curve in points.groupby(points.attack.map(lambda name: split_sweep_name(name)[0]), sort=False):
        yield str(attack), curve.sort_values("cost")


def select_main_scores(rows: pd.DataFrame) -> pd.DataFrame:
    undefended = rows[rows.defence == UNDEFENDED]
    return views.select_main_victim(views.select_overall(undefended, views.get_primary_metric(rows)))


def find_halving_points(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each attack's lowest-cost point with at most half the clean score, if it has one, sorted by cost."""
    scores = select_main_scores(rows)
    half = scores.value[scores.attack == CLEAN].item() / 2
    points = [curve[curve.value <= half].head(1).assign(attack=name) for name, curve in build_curves(scores, rows)]
    return pd.concat(points).sort_values(["cost", "value"])


def describe_sweep(dataset: str, rows: pd.DataFrame) -> Iterator[str]:
    scores, label = select_main_scores(rows), views.METRIC_LABELS[views.get_primary_metric(rows)]
    if not (clean_score := scores.value[scores.attack == CLEAN].sum()):
        return
    unit = "/255" if get_swept_setting(rows) == "epsilon" else " passes"
    halving_points = find_halving_points(rows)
    if points := [f"{row.attack} at {row.cost:g}{unit}" for row in halving_points.itertuples()]:
        yield f"On {dataset}, the clean {label} of {clean_score:.1%} is halved by {views.format_list(points)}."
    if others := [name for name, _ in build_curves(scores, rows) if name not in (NOISE, *halving_points.attack)]:
        yield f"On {dataset}, the {label} stays above half of the clean one under {views.format_list(others)}."
