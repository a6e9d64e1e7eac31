import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from archives import serve_directory, write_mvbench, write_seedbench
from project import Project, build_small_study
from released_attacks import save_x_transfer
from tiny_chat import save_tiny_chat
from tiny_ports import save_tiny_port

pytestmark = pytest.mark.workflow


def test_published_benchmarks_run_end_to_end(tmp_path):
    save_tiny_chat(tmp_path / "model")
    (served := tmp_path / "served").mkdir()
    archives = {"mvbench": write_mvbench(served), "seedbench": write_seedbench(served)}
    port = save_tiny_port("llava-video", tmp_path / "llava") | {"protocol": "option-likelihood"}
    main = {"surrogate": "tiny", "attacks": ["tva"]}
    config = build_small_study() | {
        "shard_size": 100,
        "encoders": {"tiny": {"model": "model"}},
        "victims": {
            "mvbench": {"chat": {"kind": "chat", "model": "model", "max_new_tokens": 3}},
            "seedbench": {"LLaVA-Video": port},
        },
        "attacks": {"x-transfer": {"generator": save_x_transfer(tmp_path / "x-transfer")}},
        "experiments": {
            "table7": main
            | {
                "datasets": ["mvbench"],
                "table": {"layout": "tasks", "reported": "table7"},
                "figure": {"kind": "heatmap"},
            },
            "table3": main
            | {
                "datasets": ["seedbench"],
                "attacks": ["tva", "x-transfer"],
                "table": {"layout": "tasks", "reported": "table3"},
            },
            "table10": main | {"datasets": ["seedbench"], "table": {"layout": "cost", "reported": "table10"}},
        },
    }
    project = Project(tmp_path, json.loads(json.dumps(config, default=str)))
    with serve_directory(served) as url:
        project.config["datasets"] = {
            kind: {
                "kind": kind,
                "archives": [{"url": f"{url}/{name}"} for name in names],
                "sampling": {"size": 32, "frames": 2},
                "skip_missing": True,
            }
            for kind, names in archives.items()
        }
        records = project.run()

    results = project.read_results()
    clean = results.query("experiment == 'table7' and attack == 'clean' and metric == 'accuracy'").set_index("task")
    assert clean.index.nunique() == 20
    assert clean.n["fine_grained_pose"] == 0 < clean.expected["fine_grained_pose"]
    assert set(results.query("experiment == 'table3'").attack) == {"clean", "blank", "noise", "tva", "x-transfer"}
    assert set(results.protocol.dropna()) == {"generation", "option-likelihood"}
    assert set(results.surrogate) == {"model (the own tower of chat)", "model (not a victim's own tower)"}
    assert results.query("metric == 'passes' and attack == 'tva'").value.item() == 2
    assert set(results.query("metric == 'seconds_per_clip'").experiment) == {"table10"}

    def sum_metric(rule, metric):
        labels = {"dataset": "mvbench", "attack": "tva"}.items()
        return sum(r["metrics"][metric] for r in records if r["rule"] == rule and labels <= r["labels"].items())

    assert sum_metric("perturb", "videos") < sum_metric("ask", "questions"), (
        "a clip with several questions is perturbed once"
    )
    answers = [json.loads(path.read_text()) for path in tmp_path.glob("work/ask/*/????????????????-*.json")]
    assert any(answer["reply"] for clip in answers for answer in clip["answers"])
    assert project.run() == []


def test_an_endpoint_is_paid_once_and_its_key_is_stored_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", key := "sk-kept-private")
    project, keys = Project.create(tmp_path), []
    (tmp_path / "data/clips.csv").write_text("video,question,A,B,answer\nbars 0.mp4,Which?,bars,fractal,A\n")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"choices": [{"message": {"content": "(A) or (B)"}, "finish_reason": "stop"}]}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        project.config["datasets"]["clips"]["kind"] = "questions"
        project.config["victims"]["clips"] = {
            "remote": {"kind": "endpoint", "url": url, "model": "m", "key_env": "TEST_KEY"}
        }
        project.run()
        shutil.rmtree(tmp_path / "work/ask_endpoint")
        shutil.rmtree(tmp_path / "work/score")
        assert any(record["rule"] == "ask_endpoint" for record in project.run())
        assert [
            record["metrics"]["videos"]
            for record in project.run("--forcerun", "ask_endpoint")
            if record["rule"] == "ask_endpoint"
        ] == [1] * 4
        server.shutdown()

    assert keys == [f"Bearer {key}"] * len(["clean", "blank", "noise", "tva"])
    scores = project.read_results().query("attack == 'clean'").groupby("metric").value.first()
    assert (scores["accuracy"], scores["unparsed"]) == (0, 1)
    assert key not in project.output
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and key.encode() in file.read_bytes()]
