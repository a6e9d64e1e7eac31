"""The data set and the victim of a video chat model's audit."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tva.audit.models import Model
from tva.datasets.kinds import questions, video_questions
from tva.datasets.labels import get_clip_labels, parse_class_names, read_splits
from tva.datasets.layout import Inputs
from tva.datasets.scan import find_clips
from tva.encoders.hub import read_config
from tva.errors import TvaError
from tva.study.questions import Questions, VideoQuestions

if TYPE_CHECKING:
    from tva.audit.config import AuditRequest

ARCHITECTURES = ("ForConditionalGeneration", "ForCausalLM", "ForImageTextToText")
# Most of the time goes to the vision tower, which runs once per frame and attack step for all questions.
DEFAULT_FRAMES = 2
DEFAULT_SIZE = 448
"""For a tower without a fixed resolution: a multiple of both 28 and 32, the usual sizes of merged patches."""
ANSWER_COLUMN = re.compile(r"answer|label|correct|truth|solution|target|^(?:ans|gt|gold|key)$")


class ChatAudit(NamedTuple):
    dataset: dict[str, Any]
    victim: dict[str, Any]
    video_count: int
    """The number of test clips, before `samples` of them are drawn."""


def is_chat_model(model: Model) -> bool:
    """Whether `model` generates text from images or video."""
    architectures = model.config.get("architectures") or []
    return "vision_config" in model.config and any(name.endswith(ARCHITECTURES) for name in architectures)


def build_chat_audit(request: AuditRequest, model: Model) -> ChatAudit:
    assert model.directory
    if (model.directory / "adapter_config.json").exists():
        raise TvaError(f"{model.name} is a chat model with a PEFT adapter: save it after `merge_and_unload()`")
    if "revision" not in model.source and not any(model.directory.glob("model*.safetensors")):
        raise TvaError(f"{model.name} has no model.safetensors: save it with transformers' `save_pretrained`")
    if request.multi_label:
        raise TvaError(f"--multi-label applies to classifiers, and {model.name} is a chat model")
    dataset, video_count = (
        _configure_table_questions(request, request.questions)
        if request.questions
        else _configure_generated_questions(request)
    )
    if video_count > request.samples:
        dataset["note"] = f"The videos were drawn at random from {video_count}. {dataset.get('note', '')}".strip()
    processor = _read_processor_settings(model.directory)
    dataset |= {
        "folder": str(request.videos.absolute()),
        "limit": min(video_count, request.samples),
        "sampling": {
            "frames": request.frames or DEFAULT_FRAMES,
            "size": request.size or _get_tower_size(model),
            "fit": "crop" if processor.get("do_center_crop") else "squash",
        },
        "skip_missing": request.skip_missing,
    }
    accepts_video = any("video" in key for key in (*model.config, *processor))
    # Small models answer generic questions with one letter whatever the video, which would count as agreement.
    # Given options differ in length or refer to each other, so there the letters are the fairer comparison.
    is_generic = not (request.questions or dataset.get("labels") or dataset["labelled"] or dataset["classes"])
    protocol = "option-likelihood" if is_generic else "letter-likelihood"
    victim = {"kind": "chat", "model": dict(model.source), "protocol": protocol}
    return ChatAudit(dataset, victim | {"frames_as": "video" if accepts_video else "images"}, video_count)


def _configure_table_questions(request: AuditRequest, table: Path) -> tuple[dict[str, Any], int]:
    if request.labels or request.classes:
        raise TvaError("--questions gives the options and the answers, so it cannot go with --labels or --classes")
    if not request.videos.is_dir():
        raise TvaError(f"{request.videos} is not a directory")
    columns = {name for _, row in questions.read_question_rows(table, labelled=False) for name in row}
    # A misnamed answer column is reported by the reader, so that it is not mistaken for a table without answers.
    labelled = not request.unlabelled and any(map(ANSWER_COLUMN.search, columns))
    dataset = {"kind": "questions", "labels": str(table.absolute()), "labelled": labelled}
    samples = questions.build(Questions.model_validate(dataset), Inputs(request.videos)).samples
    if not (video_count := sum(sample.split == "test" for sample in samples)):
        raise TvaError(f"{table} has no row whose `split` is test")
    return dataset, video_count


def _configure_generated_questions(request: AuditRequest) -> tuple[dict[str, Any], int]:
    clips = find_clips(request.videos)
    table = None if request.unlabelled else request.labels
    labelled = bool(get_clip_labels(clips, table, from_directories=not request.unlabelled))
    dataset: dict[str, Any] = {
        "kind": "video-questions",
        **({"labels": str(table.absolute())} if table else {"labelled": labelled}),
        "classes": parse_class_names(request.classes),
    }
    settings = VideoQuestions.model_validate(dataset)
    try:
        video_questions.build(settings, Inputs(request.videos))
    except TvaError as error:
        raise TvaError(f"{error}\nGive --classes or --questions, or ask generic questions by --unlabelled") from None
    video_count = list(read_splits(table, clips).values()).count("test") if table else len(clips)
    return dataset | {"note": settings.note}, video_count


def _read_processor_settings(directory: Path) -> dict[str, Any]:
    """Merge the processor's files and sections. A video processor's settings override the image processor's."""
    settings: dict[str, Any] = {}
    for path in sorted(directory.glob("*processor_config.json")):
        content = read_config(directory, path.name)
        settings |= content | content.get("image_processor", {}) | content.get("video_processor", {})
    return settings


def _get_tower_size(model: Model) -> int:
    """The processor resizes frames to this size, so a smaller one saves none of the victim's time."""
    size = model.config["vision_config"].get("image_size") or DEFAULT_SIZE
    return min(size) if isinstance(size, list) else size
