"""Settings of the generic language victims: a transformers chat model, or a model behind an HTTP endpoint."""

import re
from ipaddress import ip_address
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, JsonValue, field_validator, model_validator

from tva.study.language import LanguageVictim
from tva.study.weights import Weights


class Chat(LanguageVictim):
    """Any video or multi-image chat model that transformers loads, with its own preprocessing and chat template."""

    kind: Literal["chat"] = "chat"
    model: Weights
    """The model, with its processor and tokenizer."""
    frames_as: Literal["video", "images"] = "video"
    """Whether the model gets one video, or each frame as an image."""
    preprocessing: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the model's video or image processor, such as `do_image_splitting: false`."""
    batch_size: int = Field(default=8, ge=1)
    """The number of questions per batch."""


class Endpoint(LanguageVictim):
    """A model behind an OpenAI-compatible chat completions endpoint."""

    # A rejected URL may contain a password.
    model_config = ConfigDict(hide_input_in_errors=True)
    remote: ClassVar[bool] = True
    scheduling_fields: ClassVar[frozenset[str]] = frozenset({"key_env", "timeout", "retries", "concurrency"})

    kind: Literal["endpoint"] = "endpoint"
    protocol: Literal["generation"] = "generation"
    """Endpoints do not score given text, so the reply is parsed."""
    max_new_tokens: int = Field(default=2048, ge=1)
    """The maximum reply length in tokens, including hidden reasoning tokens."""
    url: str
    """The base URL, to which `/chat/completions` is added."""
    model: str = Field(min_length=1)
    """The model's name at that endpoint."""
    key_env: str | None = None
    """The name of the environment variable that holds the key; by default no key is sent."""
    timeout: float = Field(default=120, gt=0)
    """The timeout of one request, in seconds."""
    retries: int = Field(default=8, ge=0, le=100)
    """The maximum number of retries after a rate limit, a server error or a lost connection."""
    concurrency: int = Field(default=4, ge=1, le=64)
    """The maximum number of concurrent requests per job."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Extra request fields, such as `reasoning_effort`. A null removes a default field, such as `temperature`."""

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("`url` must have no credentials or query: name the key's variable in `key_env`")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("`url` must begin with https:// or http://, and a host")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("key_env")
    @classmethod
    def _check_key_env(cls, name: str | None) -> str | None:
        # Not a `pattern`, whose message would quote a key that was pasted here.
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("`key_env` must name an environment variable, such as OPENAI_API_KEY, not hold the key")
        return name

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved_fields := sorted(options.keys() & {"model", "messages", "stream"}):
            raise ValueError(f"tva sets {', '.join(reserved_fields)} itself: remove it from `options`")
        return options

    @model_validator(mode="after")
    def _require_https_for_key(self) -> Endpoint:
        if self.key_env and urlsplit(self.url).scheme == "http" and not self.is_loopback():
            raise ValueError("`url` uses plain http, which exposes the API key: use https, or a tunnel to localhost")
        return self

    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"
