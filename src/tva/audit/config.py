"""The study that audits one or more models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tva.audit.chat import build_chat_audit, is_chat_model
from tva.audit.models import Model
from tva.datasets.labels import assign_class_indices, get_clip_labels, parse_class_names, read_splits
from tva.datasets.scan import find_clips
from tva.errors import TvaError
from tva.names import WHITE_BOX
from tva.study.config import parse_study

STUDY = "audit"
# Neither is the stronger on every victim.
TRANSFER_ATTACKS = ["mi-fgsm", "strong"]
BUDGETS = [1, 2, 4, 8, 16]
DEFENCES = ["jpeg", "h264", "blur"]
MIN_DETECTION_VIDEOS = 8


@dataclass(frozen=True)
class AuditRequest:
    videos: Path
    victim: str
    surrogate: str | None = None
    labels: Path | None = None
    unlabelled: bool = False
    classes: Sequence[str] = ()
    frames: int | None = None
    size: int | None = None
    budget: int = 8
    samples: int = 32
    skip_missing: bool = False
    other_victims: Sequence[str] = ()
    questions: Path | None = None
    multi_label: bool = False


def build_audit_config(request: AuditRequest) -> dict[str, Any]:
    """Each victim has its own data set, as its frame count and input size may differ from the others'."""
    models = [Model.from_name(name) for name in (request.victim, *request.other_victims)]
    if len(chat_flags := set(map(is_chat_model, models))) > 1:
        raise TvaError("--victim names both a chat model and a classifier, whose scores cannot be compared")
    is_chat = chat_flags.pop()
    if request.questions and not is_chat:
        raise TvaError(f"--questions needs a chat model, and {models[0].name} is none")
    encoders, datasets, victims, surrogates, base_models = {}, {}, {}, {}, {}
    sweep_attacks = []
    for index, model in enumerate(models):
        suffix = f"-{index + 1}" if index else ""
        dataset, encoder, surrogate = f"videos{suffix}", f"victim{suffix}", f"surrogate{suffix}"
        if is_chat:
            datasets[dataset], victim, _ = build_chat_audit(request, model)
        else:
            datasets[dataset], victim = _build_dataset(request, model), _build_classifier(request, model, encoder)
            encoders[encoder] = _build_victim_encoder(model, datasets[dataset]["sampling"])
        is_duplicate_name = model.name in (other.name for other in models[:index])
        victims[dataset] = {model.name + suffix if is_duplicate_name else model.name: victim}
        surrogates[dataset], base_models[dataset] = surrogate, model.find_base_model()
        surrogate_model = _find_surrogate(request.surrogate, base_models[dataset], model)
        if surrogate_model != model:
            encoders[surrogate] = surrogate_model.source | ({} if is_chat else model.get_input_geometry(request.size))
        else:
            encoders[surrogate] = model.source if is_chat or model.has_family else encoders[encoder]
        sweep_attacks.append(WHITE_BOX if surrogate_model == model else "strong")

    common = {"datasets": list(surrogates), "surrogate": surrogates}
    experiments = {"attacks": {"title": "Attacks", **common, "attacks": TRANSFER_ATTACKS, "figure": {"kind": "bars"}}}
    # A chat model has no white-box attack, and each of its conditions costs many times a classifier's.
    if not is_chat:
        experiments = _build_classifier_experiments(common, sorted(set(sweep_attacks)), request.budget)
        if halves := _split_for_detection(request, datasets["videos"]):
            datasets["halves"], victims["halves"] = halves, victims["videos"]
        else:
            del experiments["detection"]
    config = {
        "study": STUDY,
        "audit": _drop_empty(base_model=_drop_empty(**base_models)),
        "code_dir": str(Path.cwd()),
        "encoders": encoders,
        "datasets": datasets,
        "victims": victims,
        "attack": {"epsilon": request.budget, "steps": 4, "step_size": request.budget / 4},
        "experiments": experiments,
    }
    parse_study(config)
    return config


def _build_dataset(request: AuditRequest, model: Model) -> dict[str, Any]:
    clips = find_clips(request.videos)
    labels = get_clip_labels(clips, request.labels, from_directories=not request.unlabelled)
    model.check_classifier()
    class_names = parse_class_names(request.classes) or model.classes
    try:
        classes, _ = assign_class_indices(labels, class_names)
    except TvaError as error:
        raise TvaError(f"{error}\nGive --classes or --labels, or score without labels by --unlabelled") from None
    if model.prompt and len(classes) < 2:
        raise TvaError(f"{model.name} is zero-shot, so it needs two or more classes: class directories, or --classes")
    video_count = _count_splits(request)["test"] or len(labels or clips)
    return {
        "kind": "videos",
        "folder": str(request.videos.absolute()),
        **({"labels": str(request.labels.absolute())} if request.labels else {"labelled": bool(labels)}),
        "classes": list(classes),
        "limit": min(video_count, request.samples),
        "sampling": model.get_sampling(request.frames, request.size),
        "skip_missing": request.skip_missing,
        "note": f"They were drawn at random from {video_count}." if video_count > request.samples else "",
    }


def _count_splits(request: AuditRequest) -> Counter[str]:
    return Counter(read_splits(request.labels, find_clips(request.videos)).values() if request.labels else ())


def _build_classifier(request: AuditRequest, model: Model, encoder: str) -> dict[str, Any]:
    settings = _drop_empty(prompt=model.prompt, multi_label=request.multi_label or model.is_multi_label)
    return {"kind": "published", "backbone": encoder} | settings


def _build_victim_encoder(model: Model, sampling: dict[str, Any]) -> dict[str, Any]:
    return model.get_generic_config() | ({} if model.directory else {key: sampling[key] for key in ("frames", "size")})


def _split_for_detection(request: AuditRequest, dataset: dict[str, Any]) -> dict[str, Any] | None:
    """Attack detectors are fitted on the training split of the label table, or else on half of the test videos."""
    train_count = _count_splits(request)["train"]
    if dataset["limit"] < MIN_DETECTION_VIDEOS or 0 < train_count < MIN_DETECTION_VIDEOS // 2:
        return None
    return dataset | {"train_share": 0 if train_count else 0.5, "note": "Detectors were fitted on the others."}


def _build_classifier_experiments(common: dict[str, Any], sweep_attacks: list[str], budget: int) -> dict[str, Any]:
    return {
        "attacks": {
            "title": "Attacks and defences",
            **common,
            "attacks": [*TRANSFER_ATTACKS, WHITE_BOX],
            "defences": DEFENCES,
            "figure": {"kind": "defences"},
        },
        "budgets": {
            "title": "Damage against budget",
            **common,
            "attacks": sweep_attacks,
            "budgets": sorted({*BUDGETS, budget}),
            "figure": {"kind": "curves"},
        },
        "detection": {
            "title": "Detecting the attacks",
            "datasets": ["halves"],
            "surrogate": "surrogate",
            "attacks": TRANSFER_ATTACKS,
            "detect": {"lengths": [], "nuisances": ["compression", "sensor-noise"]},
            "table": {"layout": "detection"},
        },
    }


def _find_surrogate(requested: str | None, base: str | None, victim: Model) -> Model:
    try:
        return Model.from_name(name) if (name := requested or base) else victim
    except TvaError as error:
        advice = (
            "" if requested else "\nThe victim's metadata names it as its base model: give --surrogate in its place"
        )
        raise TvaError(f"{error}{advice}") from None


def _drop_empty(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}
