"""Time a model on random clips, on the hardware where the study's jobs will run it."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from tva.attacks.engine import perturb
from tva.datasets.manifest import Question
from tva.encoders.embedding import embed_videos
from tva.encoders.memory import get_frames_per_pass
from tva.jobspec import EncoderSpec, LanguageModelSpec, TimingSpec
from tva.steps.ask import load_language_model
from tva.steps.common.context import JobContext
from tva.steps.common.models import build_encoder
from tva.steps.common.runner import Metrics, get_thread_count, run_step
from tva.storage.files import write_json
from tva.study.attack import Attack
from tva.victims.language.asking import ask_questions

QUESTION = Question(id="", task="", text="What is the person doing?", options=("run", "sit", "swim", "eat"), answer=0)


def generate_clips(clip_count: int, frame_count: int, size: int) -> list[np.ndarray]:
    return list(np.random.default_rng(0).integers(256, size=(clip_count, frame_count, size, size, 3), dtype="u1"))


def measure_seconds_per_frame(run: Callable[[list[np.ndarray]], Iterable[Any]], clips: list[np.ndarray]) -> float:
    list(run(clips))  # warm-up
    start_time = time.perf_counter()
    list(run(clips))
    return (time.perf_counter() - start_time) / sum(map(len, clips))


def time_encoder(model: EncoderSpec, spec: TimingSpec, device: str) -> Metrics:
    encoder = build_encoder(model, device)
    start_seconds, max_frames = time.process_time(), get_frames_per_pass(encoder, backward=True)
    frame_count = spec.frames or max_frames
    clips = generate_clips(max(1, max_frames // frame_count), frame_count, spec.size)
    forward = measure_seconds_per_frame(lambda clips: (output.cpu() for output in embed_videos(encoder, clips)), clips)
    if not spec.needs_backward:
        return {"start": start_seconds, "forward": forward, "pass": 0}
    attack = measure_seconds_per_frame(lambda clips: perturb(clips, encoder, Attack(steps=1), range(len(clips))), clips)
    return {"start": start_seconds, "forward": forward, "pass": max(attack - forward, forward)}


def time_language_model(model_spec: LanguageModelSpec, spec: TimingSpec, device: str) -> Metrics:
    model = load_language_model(model_spec, device)
    start_seconds = time.process_time()

    def answer_question(clips: list[np.ndarray]) -> Iterable[Any]:
        return ask_questions(
            model, ((clip, np.arange(len(clip)), [QUESTION]) for clip in clips), "plain", model_spec.protocol
        )

    forward = measure_seconds_per_frame(answer_question, generate_clips(1, spec.frames or 8, spec.size))
    return {"start": start_seconds, "forward": forward, "pass": 0}


def main(spec: TimingSpec, job: JobContext) -> Metrics:
    if isinstance(spec.model, EncoderSpec):
        seconds = time_encoder(spec.model, spec, job.device)
    else:
        seconds = time_language_model(spec.model, spec, job.device)
    on_gpu = job.device == "cuda"
    device = f"one {torch.cuda.get_device_name()} GPU" if on_gpu else f"{get_thread_count()} of the CPU's cores"
    write_json(path := job.directory / "trial.json", seconds | {"device": device})
    job.add_artefacts(path)
    return seconds


if __name__ == "__main__":
    run_step(main, TimingSpec)
