"""Prompt templates. A benchmark's wording is part of its protocol, and is reproduced verbatim."""

from string import ascii_uppercase

from tva.datasets.manifest import Question
from tva.errors import TvaError
from tva.study.language import PromptStyle
from tva.victims.language.base import Prompt

MVBENCH_INSTRUCTION = (
    "Carefully watch the video and pay attention to the cause and sequence of events, the detail and movement of "
    "objects, and the action and pose of persons. Based on your observations, select the best option that accurately "
    "addresses the question.\n"
)


def build_prompt(question: Question, style: PromptStyle, protocol: str) -> Prompt:
    options = tuple(option.strip() for option in question.options)
    if protocol == "option-likelihood":
        # SEED-Bench's official protocol, whatever the style: the options are scored without being shown.
        return Prompt(f"Question: {question.text}\nAnswer:", continuations=options)
    if len(options) > len(ascii_uppercase):
        raise TvaError(f"question {question.id!r} has {len(options)} options, more than there are letters")

    letters = tuple(ascii_uppercase[: len(options)])
    continuations = letters if protocol == "letter-likelihood" else ()

    def format_options(line_format: str) -> str:
        return "\n".join(map(line_format.format, letters, options, strict=True))

    match style:
        case "mvbench":
            body = f"Question: {question.text}\nOptions:\n{format_options('({}) {}')}\nOnly give the best option."
            return Prompt(MVBENCH_INSTRUCTION + body, MVBENCH_INSTRUCTION, "Best option:(", continuations)
        case "seedbench":
            request = "Answer with the option's letter from the given choices directly."
            return Prompt(f"{question.text}\n{format_options('{}. {}')}\n{request}", continuations=continuations)
        case "plain":
            text = f"Question: {question.text}\nChoices:\n{format_options('{}. {}')}\nAnswer with the letter."
            # Without a forced prefix, small models start some replies with the letter and others with "Answer:".
            return Prompt(text, reply_start="Answer:", continuations=tuple(f" {letter}" for letter in continuations))
