"""A model behind an OpenAI-compatible endpoint. Every reply is cached on arrival, so none is paid for twice."""

import base64
import hashlib
import io
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tva.errors import TvaError
from tva.storage.files import compute_digest, read_json, write_json
from tva.study.chat import Endpoint
from tva.victims.language.base import Conversation, LanguageModel, Prompt
from tva.victims.language.client import Client


class RemoteModel(LanguageModel):
    def __init__(self, settings: Endpoint, cache_directory: Path) -> None:
        self.settings, self.cache_directory = settings, cache_directory

    def generate(self, conversations: Iterable[Conversation]) -> Iterator[list[str]]:
        pending: deque[list[Future[str]]] = deque()
        # The client closes first: requests in flight are finished and stored, and no more are sent.
        with ThreadPoolExecutor(self.settings.concurrency) as pool, closing(Client(self.settings)) as client:
            for conversation in conversations:
                frames = conversation.frames
                # The cache key hashes the pixels, as the bytes of a PNG depend on the library's version.
                clip_id = f"{frames.shape} {hashlib.sha256(frames.tobytes()).hexdigest()}"
                get_reply = partial(self._get_reply, client, clip_id, cache(partial(_encode_png_urls, frames)))
                pending.append([pool.submit(get_reply, prompt) for prompt in conversation.prompts])
                if len(pending) > 2 * self.settings.concurrency:
                    yield [future.result() for future in pending.popleft()]
            for futures in pending:
                yield [future.result() for future in futures]

    def _get_reply(self, client: Client, clip_id: str, encode_images: Callable[[], list[str]], prompt: Prompt) -> str:
        cache_key = compute_digest([self.settings.url, self._build_request(prompt, [clip_id])])
        path = self.cache_directory / cache_key[:2] / f"{cache_key}.json"
        if (answer := _read_cached_reply(path)) is None:
            answer = client.request_completion(self._build_request(prompt, encode_images()))
            write_json(path, answer)
        if answer["cut_short"] and not answer["reply"]:
            # Scored as a wrong answer, this would be indistinguishable from a successful attack.
            raise client.record_failure(
                TvaError(
                    f"{self.settings.model} used all {self.settings.max_new_tokens} tokens before it began to reply: "
                    "raise `max_new_tokens`, or lower `reasoning_effort` in `options`"
                )
            )
        return answer["reply"]

    def _build_request(self, prompt: Prompt, image_urls: Sequence[str]) -> dict[str, Any]:
        """The API cannot force the start of a reply, so `reply_start` is left out."""
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        content: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls]
        request: dict[str, Any] = {
            "model": self.settings.model,
            "messages": [*system, {"role": "user", "content": [*content, {"type": "text", "text": prompt.text}]}],
            "temperature": 0,
            "max_completion_tokens": self.settings.max_new_tokens,
            **self.settings.options,
        }
        return {name: value for name, value in request.items() if value is not None}


def _read_cached_reply(path: Path) -> dict[str, Any] | None:
    """Return None if the file is missing, or if it is corrupt, in which case it is renamed."""
    try:
        answer = read_json(path)
        if isinstance(answer["reply"], str) and isinstance(answer["cut_short"], bool):
            return answer
    except FileNotFoundError:
        return None
    except TvaError:
        raise  # The file is intact, but of a newer format version.
    except ValueError, KeyError, TypeError, AttributeError:
        pass
    backup_path = path.with_suffix(".corrupt")
    # A concurrent job may have renamed it already.
    with suppress(FileNotFoundError):
        path.replace(backup_path)
    logging.getLogger(__name__).warning(
        "%s is corrupt: moved it to %s, and requesting it again", path, backup_path.name
    )
    return None


def _encode_png_urls(frames: np.ndarray) -> list[str]:
    """Lossless, so that the service receives exactly the attacked pixels."""
    urls = []
    for frame in frames:
        png = io.BytesIO()
        Image.fromarray(frame).save(png, "PNG", compress_level=1)
        urls.append(f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}")
    return urls


def build(settings: Endpoint, paths: Mapping[str, Path], device: str, precision: str) -> RemoteModel:
    return RemoteModel(settings, paths["cache"])
