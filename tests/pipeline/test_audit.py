"""`tva audit`, `export` and `check`, as their users run them."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
import torch
from archives import serve_directory
from PIL import Image
from project import ROOT, TVA, Project, write_video

import tva

pytestmark = [pytest.mark.workflow, pytest.mark.xdist_group("audit")]
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/audit.md").read_text(), re.DOTALL)[1]
AUDIT = [TVA, "audit", "v", "--victim", "my_model:build", "--size", "32", "--frames", "4", "--here"]
HOSTILE = "=1 <marquee>$(touch x) 'ü"


def run_command(directory, *argv, status=0):
    done = subprocess.run(argv, cwd=directory, capture_output=True, text=True, timeout=1200)
    assert done.returncode == status, (done.stderr + done.stdout)[-6000:]
    return done.stderr + done.stdout


def train_example(directory, sign=1):
    """The docs' model, with a head that barely tells the two classes apart, so that an attack can fool it."""
    exec(EXAMPLE, names := {})
    torch.manual_seed(0)
    model = names["Classifier"](2)
    clips = np.stack([tva.read_video(path, frames=4, size=32) for path in sorted(directory.glob("v/*/*.MP4"))])
    with torch.no_grad():
        head, model.head = model.head, torch.nn.Identity()
        features = model(torch.from_numpy(clips).permute(0, 1, 4, 2, 3) / 255)
        direction = sign * (features[4:].mean(0) - features[:4].mean(0))
        head.weight.copy_(torch.stack([-direction, direction]))
        edge = torch.lerp(*(features @ direction).sort().values[3:5], 0.02)
        head.bias.copy_(torch.stack([edge, -edge]))
    model.head = head
    torch.save(model.state_dict(), directory / "weights.pt")


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit") / "it's {a} $HOME 视频"
    for label in ("bars", "fractal"):
        for index in range(4):
            write_video(directory / f"v/{label}/{HOSTILE}{index}.MP4", label, 5 * index)
    (directory / "my_model.py").write_text(EXAMPLE)
    train_example(directory)

    killed = subprocess.Popen([*AUDIT, "--out", "v/out: 1"], cwd=directory, start_new_session=True)
    while not list(directory.glob("v/out*/work/infer/*/*.npz")):
        assert killed.poll() is None
        time.sleep(0.1)
    assert "another audit is running" in run_command(directory, *AUDIT, "--out", "v/out: 1", status=1)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    kept = {path: path.stat().st_mtime_ns for path in directory.glob("v/out*/work/*/*/[!.]*.np[yz]")}
    (directory / "output").write_text(run_command(directory, *AUDIT, "--out", "v/out: 1"))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    return directory


def read_summary(out):
    return json.loads((out / "reports/audit/summary.json").read_text())


def test_an_audit_ends_in_its_answer(audited):
    summary, rows = read_summary(audited / "v/out: 1"), pd.read_csv(audited / "v/out: 1/reports/audit/results.csv")
    scores = rows.query("metric == 'accuracy' and defence == 'none'").set_index(["experiment", "attack"]).value
    assert summary["clean"]["value"] == scores["attacks", "clean"] == 1
    assert summary["attacked"]["value"] == scores["attacks", "white-box"] < 1
    assert (
        summary["attacked"]["value"] <= summary["transfer"]["value"] <= scores["attacks"][["mi-fgsm", "strong"]].min()
    )
    halved = [int(name.partition("=")[2]) for name, value in scores["budgets"].items() if value <= 0.5]
    assert summary["halving_budget"] == min(halved, default=None)
    output = " ".join((audited / "output").read_text().split())
    assert all(phrase in output for phrase in ("accuracy is 100%", "defences", "held-out", "own backbone"))
    assert output.index("accuracy is 100%") < output.index("held-out")
    assert output.endswith("Report: v/out: 1/reports/audit/index.html")
    assert not list(audited.rglob("x"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_opens_with_the_answer_and_plays_the_worst_clips(audited, tmp_path):
    page = audited / "v/out: 1/reports/audit/index.html"
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom", f"--user-data-dir={tmp_path}"]
    dom = subprocess.run(["chromium", *flags, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    assert re.findall(r'<section id="(\w+)"', dom)[:2] == ["answer", "worst"]
    assert "&lt;marquee&gt;" in dom
    assert "<marquee" not in dom
    assert str(audited.parent) not in dom
    animations = re.findall(r'difference" src="(data:[^"]+)"', dom)
    assert len(animations) == 3
    with Image.open(urlopen(animations[0])) as animation:
        assert (animation.n_frames, animation.size) == (4, (96, 32))


def test_exported_videos_read_back_bit_for_bit(audited):
    run_command(
        audited, TVA, "export", "v/out: 1", "--out", "exported", "--experiment", "attacks", "--attack", "strong"
    )
    stored = {np.load(path)["difference"].tobytes() for path in audited.glob("v/out*/work/perturb/*/*.npz")}
    exported = list(audited.glob("exported/**/*.avi"))
    assert len(exported) == 16
    for path in (path for path in exported if "strong" in path.parts):
        name = path.relative_to(audited / "exported/attacks/videos/strong")
        clean = tva.read_video(audited / "exported/attacks/videos/clean" / name)
        assert np.array_equal(clean, tva.read_video(audited / "v" / name.with_suffix(""), frames=4, size=32))
        assert (tva.read_video(path) - clean).tobytes() in stored
    assert "did you mean 'strong'" in run_command(
        audited, TVA, "export", "v/out: 1", "--out", "e", "--attack", "strng", status=1
    )


def test_the_gate_follows_new_weights_and_a_dry_run_gives_no_verdict(audited, tmp_path):
    directory = shutil.copytree(audited, tmp_path / "copy", symlinks=True)
    few = [*AUDIT, "--out", "few", "--samples", "2", "--budget", "1"]
    assert "enough videos" in run_command(directory, *few, "--fail-under", "0", status=4)
    assert read_summary(directory / "few")["clean"]["value"] == 1
    train_example(directory, sign=-1)
    assert "accuracy is" not in run_command(directory, *few, "--fail-under", "0", "--", "-np", status=4)
    assert "is under 10.0%" in run_command(directory, *few, "--fail-under", "0.1", "--", "--until", "verdict", status=3)
    assert json.loads((directory / "few/reports/audit/verdict.json").read_text())["victims"][0]["clean"]["value"] == 0


def test_two_victims_are_compared_and_not_averaged(audited, tmp_path):
    directory = shutil.copytree(audited, tmp_path / "copy", symlinks=True)
    (directory / "other.py").write_text(
        "import my_model\ndef build():\n    (model := my_model.build()).head.bias.data[0] += 1000\n    return model\n"
    )
    options = [
        "--victim",
        "other:build",
        "--unlabelled",
        "--out",
        "two",
        "--fail-under",
        "0",
        "--",
        "--until",
        "verdict",
    ]
    output = " ".join(run_command(directory, *AUDIT, "--samples", "3", *options, status=4).split())
    assert all(phrase in output for phrase in ("have no labels", "other:build differs from my_model:build by"))
    first, constant = json.loads((directory / "two/reports/audit/verdict.json").read_text())["victims"]
    assert (first["metric"], constant["attacked"]["value"], constant["verdict"]) == ("agreement", 1, "inconclusive")
    assert first["attacked"]["value"] < 1


def test_a_failure_ends_in_its_cause(audited):
    output = run_command(audited, *AUDIT, "--frames", "1", "--victim", "my_model:bild", "--out", "failed", status=1)
    assert "failed: the module 'my_model' has no 'bild': did you mean 'build'?" in output[-600:]


def test_a_check_names_all_that_would_stop_a_study_and_then_its_cost(tmp_path):
    project, launch_options = Project.create(tmp_path), {"command": (TVA, "check"), "options": ["--here"]}
    valid_config = json.loads(json.dumps(project.config))
    (tmp_path / "data/clips/bars 1.mp4").rename(tmp_path / "aside.mp4")
    (tmp_path / "data.zip").write_bytes(b"0")
    with serve_directory(tmp_path) as url:
        archives = [{"url": f"{url}/data.zip", "password_env": "UNSET_PASSWORD"}, {"url": f"{url}/absent.zip"}]
        project.config["datasets"]["remote"] = {"kind": "ucf101", "archives": archives}
        project.config["victims"]["remote"] = project.config["victims"]["clips"]
        project.config["encoders"]["lost"] = {"model": "./lost"}
        project.config["experiments"]["other"] = {"datasets": ["remote"], "surrogate": "lost", "attacks": ["tva"]}
        project.config["datasets"]["remote"]["sampling"] = {"size": 32, "frames": 8}
        project.run(succeeds=False, **launch_options)
    report = project.output.partition("\nData\n")[2]
    assert all(cause in report for cause in ("bars 1.mp4", "UNSET_PASSWORD", "status 404", "'./lost' does not exist"))
    assert "3 of these would stop" in report
    assert not (tmp_path / "data/downloads").exists()

    (tmp_path / "aside.mp4").rename(tmp_path / "data/clips/bars 1.mp4")
    project.config = valid_config
    assert {record["rule"] for record in project.run(**launch_options)} == {"manifest", "trial"}
    assert re.search(r"about \d+ s on \d+ of the CPU", project.output)
    assert int(re.search(r"jobs: (\d+) to run", project.output)[1]) == len(project.run())
