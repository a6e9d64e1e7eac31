"""Ask a model multiple-choice questions, and record both its raw output and the selected option."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Any

import numpy as np

from tva.datasets.manifest import Question
from tva.errors import TvaError
from tva.study.language import PromptStyle
from tva.victims.language.answers import parse_answer
from tva.victims.language.base import Conversation, LanguageModel
from tva.victims.language.prompts import build_prompt

type Answer = dict[str, Any]


def ask_questions(
    model: LanguageModel,
    clips: Iterable[tuple[np.ndarray, np.ndarray, Sequence[Question]]],
    style: PromptStyle,
    protocol: str,
) -> Iterator[list[Answer]]:
    """For each clip (frames, times, questions), an answer to each question.

    An answer has the `choice` (None if unparsed), the raw `reply` and, under those protocols, the `likelihoods`.
    """
    model_clips, answer_clips = tee(clips)
    conversations = (
        Conversation(frames, times, tuple(build_prompt(question, style, protocol) for question in questions))
        for frames, times, questions in model_clips
    )
    run_model: Any = model.generate if protocol == "generation" else model.likelihoods
    parse_output = _parse_reply if protocol == "generation" else _parse_likelihoods
    for (_, _, questions), outputs in zip(answer_clips, run_model(conversations), strict=True):
        yield list(map(parse_output, questions, outputs, strict=True))


def _parse_reply(question: Question, reply: Any) -> Answer:
    return {"choice": parse_answer(reply, question.options), "reply": reply}


def _parse_likelihoods(question: Question, likelihoods: Any) -> Answer:
    if not all(map(math.isfinite, likelihoods)):
        raise TvaError(f"question {question.id!r} has non-finite likelihoods {likelihoods}: check the model's weights")
    best = max(likelihoods)
    choice = likelihoods.index(best) if likelihoods.count(best) == 1 else None
    return {"choice": choice, "reply": "", "likelihoods": likelihoods}
