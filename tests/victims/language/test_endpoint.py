"""The `endpoint` kind against a scripted server on loopback, and against `transformers serve`."""

import base64
import io
import json
import os
import socket
import subprocess
import sys
import time
import traceback
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Barrier, Event, Thread

import numpy as np
import pytest
import requests
from PIL import Image
from pydantic import ValidationError

from tva.errors import TvaError
from tva.study.chat import Chat, Endpoint
from tva.victims.language import client
from tva.victims.language.base import Conversation, Prompt
from tva.victims.language.kinds.endpoint import build

API_KEY = "made-up/key-4711"
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)


def make_completion(content, reason="stop"):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": reason}]}, {}


class Handler(BaseHTTPRequestHandler):
    """Sends the server's queued responses, where None closes the connection, and then echoes each question."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], request))
        self.server.on_request()
        echo = make_completion(request["messages"][-1]["content"][-1]["text"])
        if response := self.server.responses.pop(0) if self.server.responses else echo:
            status, body, headers = response
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).replace("/", r"\/").encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", API_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.responses, server.on_request = [], [], lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The delays between attempts, which are recorded instead of slept."""
    recorded_delays = []

    class RecordingEvent(Event):
        def wait(self, seconds):
            recorded_delays.extend([seconds] if seconds else [])
            return self.is_set()

    monkeypatch.setattr(client, "Event", RecordingEvent)
    return recorded_delays


@pytest.fixture
def generate_replies(server, tmp_path):
    def generate_replies(*texts, frames=FRAMES, **overrides):
        defaults = {"url": server.url, "model": "m", "key_env": "TEST_KEY", "concurrency": 1}
        model = build(Endpoint(**defaults | overrides), {"cache": tmp_path}, "cpu", "auto")
        conversations = (Conversation(frames, np.arange(2), (Prompt(text, "Look."),)) for text in texts)
        return [reply for [reply] in model.generate(conversations)]

    return generate_replies


def test_the_request_contains_the_exact_pixels(server, generate_replies):
    assert generate_replies("Who?", options={"temperature": None, "reasoning_effort": "low"}, max_new_tokens=9) == [
        "Who?"
    ]
    [(path, authorization, request)] = server.requests
    system, user = request.pop("messages")
    assert (path, authorization, system["content"]) == ("/v1/chat/completions", f"Bearer {API_KEY}", "Look.")
    assert request == {"model": "m", "max_completion_tokens": 9, "reasoning_effort": "low"}
    urls = [part["image_url"]["url"].removeprefix("data:image/png;base64,") for part in user["content"][:-1]]
    assert np.array_equal([Image.open(io.BytesIO(base64.b64decode(url)), formats=["PNG"]) for url in urls], FRAMES)


def test_requests_run_concurrently_and_replies_keep_their_order(server, generate_replies):
    server.on_request = Barrier(3, timeout=20).wait
    texts = [str(n) for n in range(12)]
    assert generate_replies(*texts, concurrency=3, retries=0) == texts


def test_a_cached_reply_is_not_requested_again(server, generate_replies, monkeypatch):
    generate_replies("one")
    monkeypatch.delenv("TEST_KEY")
    assert generate_replies("one", timeout=5, retries=0) == ["one"]
    assert len(server.requests) == 1
    for overrides in [
        {"model": "other"},
        {"frames": FRAMES ^ 1},
        {"options": {"seed": 1}},
        {"url": server.url + "beta"},
    ]:
        generate_replies("one", key_env=None, **overrides)
    assert [authorization for _, authorization, _ in server.requests[1:]] == [None] * 4


def test_cache_file_name_and_content_equal_those_of_earlier_releases(tmp_path, monkeypatch):
    """The expected values were written by commit 6ccba4c. If they change, users pay for their cached replies again."""
    calls, result = [], {"reply": "(B) café", "cut_short": False}
    monkeypatch.setattr(client.Client, "request_completion", lambda _, request: calls.append(request) or result)
    settings = Endpoint(url="https://example.invalid/v1", model="m", options={"temperature": None, "seed": 1})
    frames, prompt = np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3), Prompt("Which café?", "Look.", "Best option:(")
    model = build(settings, {"cache": tmp_path}, "cpu", "auto")

    replies = model.generate([Conversation(frames, np.arange(2), (prompt,))])
    assert list(replies) == [["(B) café"]]
    path = tmp_path / "bb" / "bb61bba7fafcd896.json"
    assert list(tmp_path.rglob("*.json")) == [path]
    assert path.read_bytes() == rb'{"format_version": 1, "reply": "(B) caf\u00e9", "cut_short": false}'

    # Earlier releases left nothing but this file.
    old_path = tmp_path / "old" / path.relative_to(tmp_path)
    old_path.parent.mkdir(parents=True)
    old_path.write_bytes(path.read_bytes())
    model = build(settings, {"cache": tmp_path / "old"}, "cpu", "auto")
    assert list(model.generate([Conversation(frames, np.arange(2), (prompt,))])) == [["(B) café"]]
    assert len(calls) == 1


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"format_version": 1, "rep',
        b"\xff\x00\xfe",
        b"[]",
        b"null",
        b'{"format_version": 1, "reply": "one"}',
        b'{"format_version": 1, "reply": null, "cut_short": false}',
    ],
)
def test_a_corrupt_cached_reply_is_renamed_and_requested_again(server, generate_replies, tmp_path, caplog, content):
    generate_replies("one")
    [path] = tmp_path.rglob("*.json")
    generate_replies("two")
    expected = {file: file.read_bytes() for file in tmp_path.rglob("*.json")}
    path.write_bytes(content)
    assert generate_replies("one", "two") == ["one", "two"]
    assert len(server.requests) == 3
    assert str(path) in caplog.text
    assert {file: file.read_bytes() for file in tmp_path.glob("*/*")} == expected | {
        path.with_suffix(".corrupt"): content
    }


def test_a_cached_reply_of_a_newer_format_is_kept(generate_replies, tmp_path):
    generate_replies("one")
    [path] = tmp_path.rglob("*.json")
    path.write_text('{"format_version": 99}')
    with pytest.raises(TvaError, match="format version 99"):
        generate_replies("one")
    assert path.exists()


def test_a_failure_stops_the_job_and_keeps_the_cached_replies(server, generate_replies):
    server.responses = [make_completion("paid"), (400, {"error": {"message": "too many images"}}, {})]
    with pytest.raises(TvaError, match=r"400.*too many images"):
        generate_replies("one", "two", "three", "four")
    assert len(server.requests) == 2
    assert generate_replies("one", "two") == ["paid", "two"]


def test_transient_errors_are_retried_with_exponential_backoff(server, generate_replies, delays):
    server.responses = [(429, {}, {}), (503, {}, {"Retry-After": "soon"}), None, (408, {}, {})]
    assert generate_replies("one") == ["one"]
    assert delays == pytest.approx([1.125, 2.25, 4.5, 9], rel=0.12)


def test_the_retry_delay_of_the_server_is_honoured(server, generate_replies, delays):
    server.responses = [
        (429, {}, {"Retry-After": "17"}),
        (429, [{"error": {"details": [{"retryDelay": "22.5s"}]}}], {}),
        (503, {}, {"Retry-After": formatdate(time.time() + 500, usegmt=True)}),
    ]
    generate_replies("one")
    assert delays == [17, 22.5, pytest.approx(500, rel=0.5)]


def test_retries_are_limited(server, generate_replies):
    server.responses = [(500, "overloaded", {})] * 9
    with pytest.raises(TvaError, match=r"3 attempts.*overloaded"):
        generate_replies("one", retries=2)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((429, {"error": {"type": "insufficient_quota"}}, {}), "exhausted quota"),
        ((429, [{"error": {"details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}}], {}), "exhausted quota"),
        ((429, {}, {"Retry-After": "86400"}), "retry delay of 86400 s"),
        ((401, {"error": f"wrong key {API_KEY[:3]}***{API_KEY[-4:]}"}, {}), "check `key_env`"),
        ((404, {"error": f"no model for {API_KEY}"}, {}), r"no model for \[key\]"),
        ((307, {}, {"Location": "/elsewhere"}), "not followed"),
        ((200, {"echo": API_KEY}, {}), "no chat completion"),
        (make_completion("", "length"), "raise `max_new_tokens`"),
    ],
)
def test_permanent_errors_are_reported_without_the_key_and_not_retried(server, generate_replies, response, message):
    server.responses = [response]
    with pytest.raises(TvaError, match=message) as error:
        generate_replies("one")
    assert len(server.requests) == 1
    assert API_KEY[-4:] not in "".join(traceback.format_exception(error.value)).replace(server.url, "")


@pytest.mark.parametrize(
    "response",
    [
        (200, {"choices": [{"message": {"content": None, "refusal": "(A) no"}}]}, {}),
        (200, {"choices": []}, {}),
        make_completion("(A", "content_filter"),
        (400, {"error": {"code": "content_policy_violation"}}, {}),
        (400, {"error": {"code": "invalid_prompt"}}, {}),
    ],
)
def test_a_refusal_is_an_empty_reply(server, generate_replies, response):
    server.responses = [response]
    assert generate_replies("one") == generate_replies("one") == [""]


def test_an_echoed_key_is_not_stored(server, generate_replies, tmp_path):
    server.responses = [make_completion(f"B, {API_KEY}")]
    assert generate_replies("one") == ["B, [key]"]
    [file] = tmp_path.rglob("*.json")
    assert API_KEY not in file.read_text()


@pytest.mark.parametrize("value", ["", f"{API_KEY}\nmore"])
def test_a_missing_or_malformed_key_is_named_and_not_shown(server, generate_replies, monkeypatch, value):
    monkeypatch.setenv("TEST_KEY", value)
    with pytest.raises(TvaError, match="variable TEST_KEY") as error:
        generate_replies("one")
    assert API_KEY not in str(error.value)
    assert not server.requests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "url"),
        ({"url": "https://me:hunter2@example.invalid/v1"}, "no credentials"),
        ({"url": "https://example.invalid/v1?key=hunter2"}, "no credentials"),
        ({"url": "example.invalid/v1"}, "must begin with"),
        ({"url": "http://example.invalid/v1", "key_env": "KEY"}, "plain http"),
        ({"url": "https://example.invalid", "key_env": "sk-hunter2"}, "key_env"),
        ({"url": "https://example.invalid", "protocol": "letter-likelihood"}, "generation"),
        ({"url": "https://example.invalid", "options": {"stream": True}}, "sets stream itself"),
    ],
)
def test_invalid_settings_are_rejected_without_being_quoted(settings, message):
    with pytest.raises(ValidationError, match=message) as error:
        Endpoint(model="m", **settings)
    assert "hunter2" not in str(error.value)


@pytest.fixture
def transformers_server(tmp_path):
    """The tiny chat model's directory, and the URL at which `transformers serve` serves it."""
    from tiny_chat import save_tiny_chat

    directory = save_tiny_chat(tmp_path / "model")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(directory), "--device", "cpu"]
    listen_arguments = ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, *listen_arguments], env={**os.environ, "HF_HUB_OFFLINE": "1"}) as process:
        try:
            session = requests.Session()
            session.trust_env = False
            retry = requests.adapters.Retry(total=600, backoff_factor=0.2, backoff_max=0.2)
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
            session.get(f"http://127.0.0.1:{port}/health", timeout=60)
            yield directory, f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


def test_replies_of_a_real_server_equal_those_of_the_local_model(transformers_server, tmp_path):
    from tva.victims.language.kinds import chat

    directory, url = transformers_server
    conversations = [Conversation(frames, np.arange(2), (Prompt("Who?"),)) for frames in (FRAMES, FRAMES // 9)]
    remote = build(Endpoint(url=url, model=str(directory), max_new_tokens=8), {"cache": tmp_path}, "cpu", "auto")
    local = chat.build(
        Chat(model=str(directory), max_new_tokens=8, frames_as="images"), {"model": directory}, "cpu", "float32"
    )
    first, second = remote.generate(conversations)
    assert [first, second] == list(local.generate(conversations))
    assert first != second
