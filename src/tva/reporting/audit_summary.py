"""An audit's `summary.json`: its main numbers, and its answer as sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from tva.metrics.results import RECOVERED_SUFFIX
from tva.names import CLEAN, UNDEFENDED, WHITE_BOX
from tva.reporting import views
from tva.reporting.attack_detection_findings import RELIABLE_AUC
from tva.reporting.curves import find_halving_points, get_swept_setting, select_main_scores
from tva.reporting.verdict import format_rate

MIN_AUC_LOWER_BOUND = 0.75


def summarise_audit(experiments: Sequence[pd.DataFrame], verdict: Mapping[str, Any]) -> dict[str, Any]:
    """Add to the verdict the first experiment's defences, the first epsilon sweep, and the first attack detection.

    The top-level numbers are those of the victim with the lowest attacked score.
    """
    sweep = next((rows for rows in experiments if get_swept_setting(rows) == "epsilon"), None)
    detection = next((_select_first_dataset(rows) for rows in experiments if rows.length.notna().any()), None)
    answer, victims = list(verdict["answer"]), [victim | {"halving_budget": None} for victim in verdict["victims"]]
    for victim in victims:
        rows, sentences = _select_victim(experiments[0], victim), []
        if sweep is not None and victim["clean"]["value"] and len(points := _select_victim(sweep, victim)):
            halving_point = next(iter(find_halving_points(points).to_dict("records")), None)
            victim["halving_budget"] = halving_point and int(halving_point["cost"])
            sentences.append(_describe_budget(points, halving_point))
        sentences += _describe_best_defence(rows, _find_strongest_attack(rows))
        answer += [f"{victim['victim']}: {sentence}" if len(victims) > 1 else sentence for sentence in sentences]
    first_rows = _select_victim(experiments[0], victims[0])
    answer.append(_describe_detection(detection, _find_strongest_attack(first_rows[first_rows.attack != WHITE_BOX])))
    weakest = min(victims, key=lambda victim: victim["attacked"]["value"])
    return {**weakest, **verdict, "answer": answer, "victims": victims}


def _select_victim(rows: pd.DataFrame, victim: Mapping[str, Any]) -> pd.DataFrame:
    return rows[(rows.dataset == victim["dataset"]) & rows.victim.isin([victim["victim"], ""])]


def _select_first_dataset(rows: pd.DataFrame) -> pd.DataFrame:
    return next(views.group_by_dataset(rows))[1]


def _find_strongest_attack(rows: pd.DataFrame) -> str:
    """Return the attack with the lowest score; in a tie, the last one listed."""
    values = select_main_scores(rows).set_index("attack").value
    attacks = values.drop(views.CONTROLS, errors="ignore")
    return str((attacks if len(attacks) else values)[::-1].idxmin())


def _describe_budget(sweep: pd.DataFrame, halving_point: Any) -> str:
    budgets = sorted(set(sweep.epsilon[sweep.epsilon > 0].astype(int)))
    if halving_point is None:
        return f"No budget up to {budgets[-1]}/255 halves the score. A stronger attack might."
    tried = f"of {views.format_list(list(map(str, budgets)))}"
    return (
        f"The smallest budget that halves the score is {halving_point['cost']:g}/255 "
        f"({'the smallest that was tried' if halving_point['cost'] == budgets[0] else tried}): "
        f"{halving_point['attack']} leaves {format_rate(halving_point)}."
    )


def _describe_best_defence(rows: pd.DataFrame, attack: str) -> Iterator[str]:
    """Rank defences by their worst-case score over all attacks, then by their change to the clean score."""
    metric, worst_cases, changes = views.get_primary_metric(rows), {}, {}
    for defence, defence_rows in views.group_by_defence(rows):
        if defence != UNDEFENDED:
            relabelled = defence_rows.assign(defence=UNDEFENDED)
            scores = select_main_scores(relabelled).set_index("attack")
            worst_cases[defence] = scores.loc[_find_strongest_attack(relabelled)]
            recovered = views.select_main_victim(views.select_overall(defence_rows, metric + RECOVERED_SUFFIX))
            changes[defence] = recovered.set_index("attack")
    if not changes:
        return
    best = max(changes, key=lambda defence: (worst_cases[defence].value, changes[defence].value[CLEAN]))
    names = views.format_list(list(changes))
    undefended_score = select_main_scores(rows).set_index("attack").value[attack]
    helps = changes[best].ci_low[attack] > 0 and worst_cases[best].value > undefended_score
    verdict = f"Of the defences {names}, {best} helps most" if helps else f"None of the defences {names} clearly helps"
    caveat = " An adaptive attack can undo part of that gain." if helps else ""
    yield (
        f"{verdict}: with {best}, the strongest attack leaves {format_rate(worst_cases[best])}, and the clean score "
        f"changes by {views.format_difference(changes[best].loc[CLEAN])}.{caveat}"
    )


def _describe_detection(rows: pd.DataFrame | None, attack: str) -> str:
    groups = [] if rows is None else views.group_by_detector(rows)
    detectors = {name: views.select_main_condition(scores) for name, scores in groups}
    names = [name for name, scores in detectors.items() if attack in set(scores.attack)]
    if not names:
        return "Whether the attack is detected was not measured. That takes a classifier and 8 or more videos."

    def get_row(detector: str, metric: str, condition: str = attack) -> pd.Series:
        scores = detectors[detector]
        return scores[(scores.metric == metric) & (scores.attack == condition) & (scores.nuisance == "")].iloc[0]

    best = max(names, key=lambda name: (get_row(name, "auc").value, get_row(name, "recall").value))
    auc, verdict = get_row(best, "auc"), "is not reliably detected"
    if auc.value >= RELIABLE_AUC:
        verdict = "can be detected" if auc.ci_low >= MIN_AUC_LOWER_BOUND else "seems detectable, but the videos are few"
    return (
        f"The attack {verdict}: on {auc.n} held-out videos the best detector, {best}, has an AUC of {auc.value:.2f} "
        f"({auc.ci_low:.2f} to {auc.ci_high:.2f}). At its fitted threshold, its true positive rate is "
        f"{get_row(best, 'recall').value:.0%} and its false positive rate is "
        f"{get_row(best, 'false_alarms', CLEAN).value:.0%}."
    )
