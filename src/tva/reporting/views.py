"""Selections of result rows, and their descriptions, shared by tables, figures and findings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tva.metrics.results import PRIMARY_METRICS
from tva.names import AVERAGE, BLANK, CLEAN, NOISE, UNDEFENDED

CONTROLS = [CLEAN, NOISE, BLANK]
METRIC_LABELS = {
    "accuracy": "accuracy",
    "agreement": "agreement with the clean answer",
    "success_rate": "success rate",
    "false_matches": "false matches",
    "unparsed": "unparsed replies",
    "average_map": "average mAP",
}
AVERAGE_LABEL = "Avg."


def group_by_dataset(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(rows.groupby("dataset", sort=False))


def group_by_defence(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Group the victims' scores by input defence, starting with the undefended ones."""
    return iter(rows[(rows.victim != "") | (rows.defence == UNDEFENDED)].groupby("defence", sort=False))


def group_by_detector(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Group one data set's rows by attack detector, keeping the means over seeds if there are several seeds."""
    scores = rows[rows.length.notna()]
    return iter((scores[scores.seed.isna()] if scores.seed.isna().any() else scores).groupby("defence", sort=False))


def select_main_condition(scores: pd.DataFrame) -> pd.DataFrame:
    """Select one detector's rows with the largest sequence `length` and the largest `injected` fraction."""
    return scores[(scores.length == scores.length.max()) & ~(scores.injected < scores.injected.max())]


def select_main_victim(scores: pd.DataFrame) -> pd.DataFrame:
    """Select the mean over victims, or all rows if there is only one victim."""
    return scores[scores.victim == AVERAGE] if (scores.victim == AVERAGE).any() else scores


def select_per_seed(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    return rows[(rows.metric == metric) & (rows.task == "") & rows.seed.notna()]


def select_overall(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Select one row per attack and victim of a data set: the mean over seeds, or else the only seed's row."""
    return select_per_task(rows[rows.task == ""], metric)


def select_per_task(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Select the rows of `select_overall`, and the corresponding row for each task."""
    scores = rows[rows.metric == metric]
    keys = ["attack", "victim", "task"]
    aggregates = scores.sort_values("seed", na_position="first").drop_duplicates(keys)
    return scores[keys].drop_duplicates().merge(aggregates)


def get_primary_metric(rows: pd.DataFrame) -> str:
    """Return the metric that ranks the attacks on one data set. A lower value means a stronger attack."""
    return next((metric for metric in PRIMARY_METRICS if (rows.metric == metric).any()), "accuracy")


def compute_attack_effect(rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Return a label and each attack's row of its success rate, or relative mAP drop, on undefended victims."""
    rows = rows[rows.defence == UNDEFENDED]
    if get_primary_metric(rows) != "average_map":
        return METRIC_LABELS["success_rate"], select_main_victim(select_overall(rows, "success_rate"))
    scores = select_main_victim(select_overall(rows, "average_map"))
    drop = 1 - scores[["value", "ci_high", "ci_low"]] / scores.value[scores.attack == CLEAN].item()
    effects = scores.assign(value=drop.value, ci_low=drop.ci_high, ci_high=drop.ci_low)
    return "share of mAP lost", effects[effects.attack != CLEAN]


def has_questions(rows: pd.DataFrame) -> bool:
    return bool((rows.task != "").any())


def format_counts(scores: pd.DataFrame) -> str:
    """Format the scored and expected counts, which can differ between seeds that sample different subsets."""
    return " or ".join(dict.fromkeys(f"{row.n} of {row.expected}" for row in scores.dropna(subset="seed").itertuples()))


def format_victim(victim: str) -> str:
    return AVERAGE_LABEL if victim == AVERAGE else victim


def format_list(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_difference(row: Any) -> str:
    interval = f"95% confidence interval {100 * row.ci_low:+.1f} to {100 * row.ci_high:+.1f}"
    return f"{100 * row.value:+.1f} points ({interval})"


def describe_datasets(rows: pd.DataFrame) -> list[str]:
    return [describe_dataset(dataset_rows) for _, dataset_rows in group_by_dataset(rows)]


def describe_dataset(rows: pd.DataFrame) -> str:
    """Describe one data set's sample counts, protocol, epsilon, defences and surrogate."""
    scores = select_per_seed(rows, get_primary_metric(rows))
    if scores.empty:
        # An experiment without victims measures only the videos.
        scores = rows.dropna(subset="seed")
    seed_count, unit = scores.seed.nunique(), "questions" if has_questions(rows) else "videos"
    facts = [f"{format_counts(scores)} {unit} scored" + (f" with each of {seed_count} seeds" if seed_count > 1 else "")]
    if protocols := [protocol for protocol in scores.protocol.unique() if protocol]:
        facts.append(f"answers by {' or '.join(protocols)}")
    if len(attacked := scores[scores.epsilon > 0].sort_values("epsilon")):
        budgets = " or ".join(f"{epsilon:g}/255" for epsilon in attacked.epsilon.unique())
        facts.append(f"ε = {budgets} (largest change {attacked.max_linf.max():g}/255)")
    if defended := list(scores[scores.defence != UNDEFENDED].drop_duplicates("defence").itertuples()):
        names = [f"{row.defence} (mean of {row.draws} draws)" if row.draws > 1 else row.defence for row in defended]
        facts.append(f"defended by {' or '.join(names)}")
    facts.append(f"surrogate {scores.surrogate.iloc[0]}")
    return f"{scores.dataset.iloc[0]}: {'; '.join(facts)}. {scores.note.iloc[0]}".strip()
