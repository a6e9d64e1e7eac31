"""Run a victim over a shard of videos, as they were stored."""

import numpy as np

from tva.compute.spans import split_spans
from tva.errors import TvaError
from tva.jobspec import InferSpec
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import list_input_paths
from tva.steps.common.models import get_embedding_width, list_examples, list_weight_paths, load_victim
from tva.steps.common.runner import Metrics, run_step
from tva.storage.arrays import write_arrays

SAVE_INTERVAL = 16


def main(spec: InferSpec, job: JobContext) -> Metrics:
    weight_paths = list_weight_paths(spec.victim)
    if pending := job.list_pending(spec.samples, lambda sample: list_input_paths(spec.video, sample) + weight_paths):
        victim = load_victim(spec.victim, job.device, get_embedding_width(spec.video, pending[0]))
        examples = list_examples(spec.video, pending)
        predictions = (
            row for span in split_spans(len(examples), SAVE_INTERVAL) for row in victim.predict(examples[span])
        )
        for sample, prediction in job.track_progress(pending, predictions):
            if not np.isfinite(prediction).all():
                raise TvaError(f"the victim's output for {sample.id} is not finite")
            job.save(job.get_output_path(sample), write_arrays, prediction=prediction)
    return {"videos": len(pending)}


if __name__ == "__main__":
    run_step(main, InferSpec)
