"""An audit's verdict as sentences."""

from collections.abc import Iterator, Mapping
from typing import Any

from tva.reporting.views import format_list

THREAT_LABELS = {"white-box": "a white-box attacker", "transfer": "the transfer attacks that were tried"}


def format_rate(estimate: Any) -> str:
    return f"{estimate['value']:.0%} (95% confidence interval {estimate['ci_low']:.0%} to {estimate['ci_high']:.0%})"


def describe_verdict(result: Mapping[str, Any]) -> Iterator[str]:
    """`result` is what `judge_victim` returns, with a `threat_model`."""
    name, attacked, count = result["victim"], result["attacked"], result["videos"]
    budget = f"at an L-infinity budget of {attacked['epsilon']:g}/255"
    headline = f"{name} is {result['verdict']} to {THREAT_LABELS[result['threat']]} {budget}."
    if result["verdict"] == "inconclusive":
        headline = f"The audit of {name} {budget} is inconclusive."
    worst_case = f"{format_rate(attacked)} under each video's worst attack"
    if result["metric"] == "agreement":
        yield (
            f"{headline} The {count} videos have no labels, so the score is the fraction of its clean predictions that "
            f"it keeps: {worst_case}."
        )
    else:
        clean = format_rate(result["clean"])
        yield f"{headline} On {count} videos, its accuracy is {clean} when they are clean, and {worst_case}."
    scores = [f"Random noise leaves {result['noise']['value']:.0%}."]
    if result["transfer_attacks"]:
        scores.append(
            f"Transfer attacks ({format_list(result['transfer_attacks'])}) leave {format_rate(result['transfer'])}."
        )
    if result["white_box"]:
        scores.append(f"A white-box attacker, who has all of its weights, leaves {format_rate(result['white_box'])}.")
    yield " ".join(scores)
    yield result["threat_model"]
    if not (failures := [check["detail"] for check in result["checks"] if not check["passed"]]):
        yield f"All {len(result['checks'])} self-checks passed."
    else:
        summary = f"{len(failures)} of {len(result['checks'])} self-checks failed, so its true score may be lower."
        yield " ".join([summary, *failures])


def describe_comparison(comparison: Mapping[str, Any]) -> str:
    conditions = {
        "clean": "on clean videos",
        "transfer": "under transfer attacks",
        "white_box": "under white-box attack",
    }
    differences = [
        f"{100 * score['value']:+.0f} points ({100 * score['ci_low']:+.0f} to {100 * score['ci_high']:+.0f}) {phrase}"
        for key, phrase in conditions.items()
        if (score := comparison.get(key))
    ]
    return (
        f"On the same videos, {comparison['victim']} differs from {comparison['reference']} by "
        f"{format_list(differences)}, with paired 95% confidence intervals."
    )
