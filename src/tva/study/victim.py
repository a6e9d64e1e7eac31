"""The discriminated union of all victim configs."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag, TypeAdapter

from tva import plugins
from tva.errors import TvaError, suggest_name
from tva.study.action_detector import ActionDetectorConfig
from tva.study.base import BaseConfig
from tva.study.chat import Chat, Endpoint
from tva.study.classifier import FineTuned, LinearHead, PublishedClassifier
from tva.study.language import LanguageVictim
from tva.study.verifier import Verifier
from tva.study.video_llms import LlavaVideo, VideoChat2, VideoLlava
from tva.study.weights import Weights

KINDS = "tva.victims.kinds"
LANGUAGE_KINDS = "tva.victims.language.kinds"


class CustomVictimConfig(BaseConfig):
    """A custom classifier or detector."""

    kind: str
    """`module:function`, called as `function(settings, classes, width, encoder)`."""
    backbone: str
    """The name of an encoder."""
    frozen: bool = False
    """Whether it reads the frozen backbone's embeddings, or else frames."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Additional settings for the custom code."""


class CustomLanguageVictimConfig(LanguageVictim):
    """A custom language model: `kind` is called as `function(settings, paths, device, precision)`."""

    model: Weights | None = None
    """Weights to fetch for it, whose path it gets as `paths["model"]`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Additional settings for the custom code."""


def _get_union_tag(victim: Any) -> str:
    fields = dict(victim) if isinstance(victim, dict | BaseConfig) else {}
    kind = str(fields.get("kind", ""))
    if ":" in kind:
        return "custom" if "backbone" in fields else "custom-language"
    trained_kinds, language_kinds = plugins.list_plugins(KINDS), plugins.list_plugins(LANGUAGE_KINDS)
    if kind not in trained_kinds + language_kinds:
        suggestion = suggest_name(kind, trained_kinds + language_kinds)
        raise TvaError(f"unknown kind {kind!r}: {suggestion} (a custom kind is `module:function`)")
    return kind if kind in ("linear", "fine-tuned", "published", "verifier", *language_kinds) else "detector"


TrainedSettings = LinearHead | FineTuned | PublishedClassifier | Verifier | ActionDetectorConfig | CustomVictimConfig
VictimSettings = Annotated[
    Annotated[LinearHead, Tag("linear")]
    | Annotated[FineTuned, Tag("fine-tuned")]
    | Annotated[PublishedClassifier, Tag("published")]
    | Annotated[Verifier, Tag("verifier")]
    | Annotated[ActionDetectorConfig, Tag("detector")]
    | Annotated[CustomVictimConfig, Tag("custom")]
    | Annotated[Chat, Tag("chat")]
    | Annotated[Endpoint, Tag("endpoint")]
    | Annotated[LlavaVideo, Tag("llava-video")]
    | Annotated[VideoLlava, Tag("video-llava")]
    | Annotated[VideoChat2, Tag("videochat2")]
    | Annotated[CustomLanguageVictimConfig, Tag("custom-language")],
    Discriminator(_get_union_tag),
]
VICTIMS_BY_TASK = {
    "classification": (LinearHead, FineTuned, PublishedClassifier, CustomVictimConfig),
    "detection": (ActionDetectorConfig, CustomVictimConfig),
    "verification": (Verifier, CustomVictimConfig),
    "questions": (LanguageVictim,),
}


def parse_victim(settings: dict[str, Any]) -> Any:
    return TypeAdapter(VictimSettings).validate_python(settings)
