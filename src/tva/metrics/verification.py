"""Face verification. Each probe clip, clean or attacked, is compared with every other clip's clean template."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from tva.errors import TvaError
from tva.metrics.clusters import VideoClusters
from tva.metrics.estimate import Estimate
from tva.metrics.outcome import Outcome
from tva.names import CLEAN


def estimate_metrics(
    outcome: Outcome, clean: Outcome, victim: str, clusters: VideoClusters
) -> Iterator[tuple[str, str, Estimate]]:
    """Each clip counts once, with the fraction of its pairs that match."""
    templates = dict(zip(clean.ids, clean.predictions[victim], strict=True))
    gallery = np.array([templates[video] for video in outcome.ids])
    matches, clean_matches = (cdist(probes, gallery) < 1 for probes in (outcome.predictions[victim], gallery))
    labels = np.array([sample.label for sample in outcome.samples])
    impostor = labels[:, None] != labels
    genuine = ~impostor & ~np.eye(len(labels), dtype=bool)
    if not genuine.any():
        raise TvaError("verification needs two test clips of one person, and no identity has them")

    def estimate_rate(events: np.ndarray, pairs: np.ndarray) -> Estimate:
        rows = zip(outcome.ids, (events & pairs).sum(1), pairs.sum(1), strict=True)
        return clusters.estimate_mean({video: count / total for video, count, total in rows if total}, "rate")

    yield "accuracy", "", estimate_rate(matches, genuine)
    if outcome.attack != CLEAN:
        yield "success_rate", "", estimate_rate(~matches, genuine & clean_matches)
    # An impostor pair depends on two identities, so each contributes both as the probe and in the gallery.
    as_probe, in_gallery = estimate_rate(matches, impostor), estimate_rate(matches.T, impostor)
    yield "false_matches", "", replace(as_probe, deviations=as_probe.deviations + in_gallery.deviations)
