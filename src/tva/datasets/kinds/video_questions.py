"""Generated questions about a directory of videos: one over the class names, or else generic ones without answers."""

import re
from collections.abc import Sequence

from tva.datasets.kinds import videos
from tva.datasets.kinds.label_questions import generate_questions
from tva.datasets.layout import Inputs
from tva.datasets.manifest import Manifest, Question, Sample
from tva.errors import TvaError
from tva.study.dataset import Videos
from tva.study.questions import MAX_OPTIONS, QuestionTemplate, VideoQuestions

CLASS_TASK, CLASS_QUESTION = "class", "What does the video show?"
# An attack cannot change an answer that the text alone determines, so no option is a safe default such as "other".
GENERIC_QUESTIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    "place": (
        "Where was this video filmed?",
        ("street", "bedroom", "garden", "gym", "stadium", "kitchen", "studio", "beach"),
    ),
    "activity": (
        "What is happening in the video?",
        ("cooking", "driving", "exercising", "talking", "dancing", "jumping", "swimming", "sleeping"),
    ),
    "subject": (
        "What is the main subject of the video?",
        ("a man", "a woman", "a child", "a crowd", "an animal", "a vehicle", "a landscape", "a blank screen"),
    ),
}


def build(settings: VideoQuestions, inputs: Inputs) -> Manifest:
    source_settings = Videos(kind="videos", **settings.model_dump(include={"labels", "labelled", "classes", "limit"}))
    source = videos.build(source_settings, inputs)
    clips = [clip for clip in source.samples if clip.split == "test"]
    if clips[0].label is not None:
        questions = {name: [question] for name, question in _ask_labels(clips, source.classes).items()}
    else:
        templates = _build_unlabelled_templates(source.classes)
        questions = {
            clip.id: [
                Question(id=f"{task}/{clip.id}", task=task, text=text, options=options)
                for task, (text, options) in templates.items()
            ]
            for clip in clips
        }
    samples = (clip.model_copy(update={"label": None, "questions": tuple(questions[clip.id])}) for clip in clips)
    return Manifest(classes=(), samples=tuple(samples))


def _ask_labels(clips: Sequence[Sample], classes: Sequence[str]) -> dict[str, Question]:
    answers = dict(zip(classes, _format_options(classes), strict=True))
    template = QuestionTemplate(question=CLASS_QUESTION, answers=answers, options=min(len(classes), MAX_OPTIONS))
    return dict(generate_questions(CLASS_TASK, template, clips, classes, seed=0))


def _build_unlabelled_templates(classes: Sequence[str]) -> dict[str, tuple[str, tuple[str, ...]]]:
    if len(classes) > MAX_OPTIONS:
        raise TvaError(f"without labels, `classes` must have at most {MAX_OPTIONS} names; got {len(classes)}")
    return {CLASS_TASK: (CLASS_QUESTION, _format_options(classes))} if classes else GENERIC_QUESTIONS


def _format_options(classes: Sequence[str]) -> tuple[str, ...]:
    """`JumpingJack` and `jumping_jack` become "jumping jack"."""
    options = tuple(" ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower().split()) for name in classes)
    if len(options) < 2 or len(set(options)) < len(options) or "" in options:
        raise TvaError(f"a question needs two or more distinct class names as options; got {list(classes)}")
    if all(map(str.isdecimal, options)):
        raise TvaError(f"the classes {list(classes)} are numbers: a language model needs their names in `classes`")
    return options
