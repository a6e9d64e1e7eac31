"""An experiment's results as sentences. A difference counts only if its paired confidence interval excludes zero."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from tva.metrics.results import DIFFERENCE_SUFFIX
from tva.names import AVERAGE, BLANK, CLEAN, NOISE, UNDEFENDED
from tva.reporting import views
from tva.reporting.attack_detection_findings import describe_defences, describe_detectors
from tva.reporting.curves import describe_sweep, get_swept_setting

CONTROL_PHRASES = {CLEAN: "on clean video", NOISE: "under random noise", BLANK: "on blank video"}
INVERSE_VERDICTS = {"beats": "loses to", "loses to": "beats", "ties with": "ties with"}


def list_findings(rows: pd.DataFrame) -> list[str]:
    sentences: list[str] = []
    for dataset, dataset_rows in views.group_by_dataset(rows):
        describe_attacks = describe_sweep if get_swept_setting(dataset_rows) else _describe_comparison
        sentences += describe_attacks(dataset, dataset_rows[dataset_rows.defence == UNDEFENDED])
        sentences += [*describe_defences(dataset_rows), *describe_detectors(dataset_rows)]
    return sentences


def _describe_comparison(dataset: str, rows: pd.DataFrame) -> Iterator[str]:
    metric = views.get_primary_metric(rows)
    scores = views.select_overall(rows, metric)
    if scores.attack.isin(views.CONTROLS).all():
        return
    victim = AVERAGE if (scores.victim == AVERAGE).any() else scores.victim.iloc[0]
    values = _get_values(rows, metric, victim)
    attacks = values.drop(views.CONTROLS, errors="ignore")
    subject = f"across {scores.victim.nunique() - 1} victims" if victim == AVERAGE else f"of {victim}"
    yield f"On {dataset}, the {views.METRIC_LABELS[metric]} {subject} is {_describe_ranking(values, attacks)}"
    if views.has_questions(rows):
        yield from _describe_answers(rows, victim)

    differences = views.select_overall(rows, metric + DIFFERENCE_SUFFIX)
    yield from _compare_with_baseline(differences[~differences.attack.isin(views.CONTROLS)], victim)

    # Paired confidence intervals exist against one baseline only, so the others are compared by score alone.
    others = attacks[[not _is_tva(name) and name not in set(differences.versus) for name in attacks.index]]
    for name in filter(_is_tva, attacks.index):
        if stronger := [f"{other} ({value:.1%})" for other, value in others.items() if value <= attacks[name]]:
            yield f"By score alone, {name} ({attacks[name]:.1%}) is no stronger than {views.format_list(stronger)}."


def _get_values(rows: pd.DataFrame, metric: str, victim: str) -> pd.Series:
    return views.select_overall(rows[rows.victim == victim], metric).set_index("attack").value.round(10)


def _describe_controls(values: pd.Series) -> str:
    return views.format_list([f"{values[name]:.1%} {text}" for name, text in CONTROL_PHRASES.items() if name in values])


def _describe_answers(rows: pd.DataFrame, victim: str) -> Iterator[str]:
    success_rates, unparsed = _get_values(rows, "success_rate", victim).dropna(), _get_values(rows, "unparsed", victim)
    attacks = success_rates.drop(views.CONTROLS, errors="ignore")
    if attacks.any():
        names = views.format_list(list(attacks.index[attacks == attacks.max()]))
        controls = f", against {_describe_controls(success_rates)}" if len(attacks) < len(success_rates) else ""
        yield f"The highest attack success rate is {attacks.max():.1%} ({names}){controls}."
    if unparsed.any():
        attack = str(unparsed.idxmax())
        condition = CONTROL_PHRASES.get(attack, f"under {attack}")
        yield f"Unparsed replies count as wrong, and reach {unparsed.max():.1%} {condition}."


def _describe_ranking(values: pd.Series, attacks: pd.Series) -> str:
    lowest = attacks.min()
    # Blank video is far outside the budget, so an attack need not beat it.
    if lowest >= values.filter([CLEAN, NOISE]).min():
        reference = " than clean video and noise do" if BLANK in values else ""
        return f"{_describe_controls(values)}. No attack brings it lower{reference}."
    strongest = list(attacks.index[attacks == lowest])
    subject = "attacks are" if len(strongest) > 1 else "attack is"
    return f"{_describe_controls(values)}. The strongest {subject} {views.format_list(strongest)}: {lowest:.1%}."


def _compare_with_baseline(differences: pd.DataFrame, victim: str) -> Iterator[str]:
    """Yield a sentence per TVA variant, naming any victim on which it loses, and one per verdict on other attacks."""
    attacks_by_verdict = defaultdict(list)
    for row in differences[differences.victim == victim].itertuples():
        verdict = "beats" if row.ci_high < 0 else "loses to" if row.ci_low > 0 else "ties with"
        if not _is_tva(row.attack):
            attacks_by_verdict[f"{row.versus} {INVERSE_VERDICTS[verdict]}"].append(row.attack)
            continue
        victims = list(differences.victim[(differences.attack == row.attack) & (differences.ci_low > 0)])
        exception = f" It loses on {views.format_list(victims)}." if victims and verdict != "loses to" else ""
        yield f"{row.attack} {verdict} {row.versus}: {views.format_difference(row)}.{exception}"
    for verdict, attacks in attacks_by_verdict.items():
        yield f"{verdict} {views.format_list(attacks)}."


def _is_tva(attack: str) -> bool:
    return attack.partition("-")[0] == "tva"
