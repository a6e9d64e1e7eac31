"""Chat completions over HTTP, with retries and exponential backoff. The API key does not leave this module.

The `openai` package is not used: it retries an exhausted quota, follows redirects, and does not read Gemini's delays.
"""

import os
import random
import re
import time
from email.utils import mktime_tz, parsedate_tz
from threading import Event
from typing import Any

import requests

from tva.errors import TvaError
from tva.study.chat import Endpoint

INITIAL_BACKOFF, MAX_BACKOFF, MAX_RETRY_DELAY = 1.0, 60.0, 600.0
# OpenAI's error type for an exhausted billing quota, and the name of Gemini's daily quotas.
QUOTA_EXHAUSTED = re.compile(r'insufficient_quota|"quotaId":\s*"\w*PerDay')
CONTENT_FILTERED = re.compile(r'"code":\s*"(?:content_filter|content_policy_violation|invalid_prompt)"')


class Client:
    """Shared by threads. After one request has failed permanently, the others raise the same error."""

    def __init__(self, settings: Endpoint) -> None:
        self.settings = settings
        self._closed = Event()
        self._failure = TvaError("the job has ended")

    def request_completion(self, request: dict[str, Any]) -> dict[str, Any]:
        """The `reply`, empty after a refusal, and `cut_short`: whether the token limit truncated it."""
        try:
            return self._parse_response(self._send_with_retries(request))
        except TvaError as error:
            raise self.record_failure(error) from None

    def record_failure(self, error: TvaError) -> TvaError:
        if not self._closed.is_set():
            self._failure = error
            self.close()
        return self._failure

    def close(self) -> None:
        self._closed.set()

    def _send_with_retries(self, request: dict[str, Any]) -> requests.Response:
        delay, attempt_count = 0.0, self.settings.retries + 1
        for attempt in range(attempt_count):
            if self._closed.wait(delay):
                raise self._failure
            delay = min(INITIAL_BACKOFF * 2**attempt, MAX_BACKOFF) * random.uniform(1, 1.25)
            try:
                response = self._post_request(request)
            except requests.exceptions.SSLError as error:
                raise self._build_error(f"has no trusted TLS connection: {error}") from None
            except requests.RequestException as error:
                reason = f"did not answer: {error}"
                continue
            if response.status_code not in (408, 429) and response.status_code < 500:
                return response
            reason = _describe_response(response)
            if QUOTA_EXHAUSTED.search(response.text):
                raise self._build_error(f"reports an exhausted quota, and {reason}")
            if (delay := max(delay, _parse_retry_delay(response))) > MAX_RETRY_DELAY:
                raise self._build_error(f"requests a retry delay of {delay:.0f} s, and {reason}")
        raise self._build_error(f"failed {attempt_count} attempts (`retries` + 1), and {reason}")

    def _post_request(self, request: dict[str, Any]) -> requests.Response:
        with requests.Session() as session:
            # A proxy would carry a request for this machine, and its key, over the network unencrypted.
            session.trust_env = not self.settings.is_loopback()
            return session.post(
                f"{self.settings.url}/chat/completions",
                json=request,
                auth=self._add_authorization,
                timeout=self.settings.timeout,
                allow_redirects=False,
            )

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Passed as `auth` even without a key, as requests would otherwise look for a password in `.netrc`."""
        if self.settings.key_env:
            if not re.fullmatch(r"[!-~]+", self._get_api_key()):
                raise TvaError(f"set the environment variable {self.settings.key_env} to the API key alone")
            request.headers["Authorization"] = f"Bearer {self._get_api_key()}"
        return request

    def _parse_response(self, response: requests.Response) -> dict[str, Any]:
        if response.status_code == 400 and CONTENT_FILTERED.search(response.text):
            return {"reply": "", "cut_short": False}
        if response.status_code != 200:
            raise self._build_error(_describe_response(response))
        try:
            # A blocked prompt can come back with no choice, or a choice with no message.
            choice = (response.json()["choices"] or [{}])[0]
            reply = self._redact_api_key((choice.get("message") or {}).get("content") or "")
        except ValueError, LookupError, TypeError, AttributeError:
            raise self._build_error(f"sent no chat completion, but: {response.text}") from None
        reason = choice.get("finish_reason")
        return {"reply": "" if reason == "content_filter" else reply, "cut_short": reason == "length"}

    def _get_api_key(self) -> str:
        return os.environ.get(self.settings.key_env or "", "").strip()

    def _redact_api_key(self, text: str) -> str:
        # JSON may put a backslash before a character.
        key_pattern = r"\\?".join(map(re.escape, self._get_api_key()))
        return re.sub(key_pattern or "(?!)", "[key]", text)

    def _build_error(self, reason: str) -> TvaError:
        return TvaError(f"{self.settings.url} {' '.join(self._redact_api_key(reason).split())[:600]}")


def _describe_response(response: requests.Response) -> str:
    status = f"answered {response.status_code}"
    if response.is_redirect:
        return f"{status}, a redirect to {response.headers['Location']}, which is not followed: correct `url`"
    if response.status_code == 401:
        # The body quotes part of the key.
        return f"{status}: check `key_env` and the key in that variable"
    return f"{status}: {response.text}"


def _parse_retry_delay(response: requests.Response) -> float:
    """Seconds, from the Retry-After header (a number or a date), or from the body, where Gemini puts them."""
    header = response.headers.get("Retry-After", "")
    if date := parsedate_tz(header):
        return mktime_tz(date) - time.time()
    seconds = re.fullmatch(r"(\d+\.?\d*)", header) or re.search(r'"retryDelay":\s*"(\d+\.?\d*)s"', response.text)
    return float(seconds[1]) if seconds else 0.0
