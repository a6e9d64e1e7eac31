"""Ask a language model a shard's questions, and store its raw replies."""

from functools import partial

import numpy as np

from tva import plugins
from tva.datasets.manifest import Sample
from tva.jobspec import AskSpec, LanguageModelSpec
from tva.steps.common.answers import get_answers_path
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import list_input_paths, load_frames, load_times
from tva.steps.common.runner import Metrics, run_step
from tva.storage.files import write_json
from tva.study.victim import LANGUAGE_KINDS
from tva.victims.language.asking import ask_questions
from tva.victims.language.base import LanguageModel

GREY = 128


def load_language_model(spec: LanguageModelSpec, device: str) -> LanguageModel:
    return plugins.load_plugin(LANGUAGE_KINDS, spec.config.kind)(spec.config, spec.paths, device, spec.precision)


def load_clip(spec: AskSpec, sample: Sample) -> np.ndarray:
    frames = load_frames(spec.video, sample)
    return np.full(frames.shape, GREY, np.uint8) if spec.is_blank else frames


def main(spec: AskSpec, job: JobContext) -> Metrics:
    get_path = partial(get_answers_path, job.directory)
    if pending := job.list_pending(spec.samples, partial(list_input_paths, spec.video), get_path):
        model, protocol = load_language_model(spec.model, job.device), spec.model.protocol
        clips = ((load_clip(spec, sample), load_times(spec.video, sample), sample.questions) for sample in pending)
        for sample, answers in job.track_progress(pending, ask_questions(model, clips, spec.prompt_style, protocol)):
            rows = [
                question.model_dump(include={"text", "options"}) | answer
                for question, answer in zip(sample.questions, answers, strict=True)
            ]
            job.save(get_path(sample), write_json, {"protocol": protocol, "answers": rows})
    return {"videos": len(pending), "questions": sum(len(sample.questions) for sample in pending)}


if __name__ == "__main__":
    run_step(main, AskSpec)
