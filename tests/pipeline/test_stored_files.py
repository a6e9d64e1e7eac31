"""The files are the truth: what is deleted, corrupt or forced is recomputed, wherever the study is."""

import json
import os
import shutil
import subprocess
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from project import TVA, Project
from safetensors.torch import save_file
from tiny_models import save_tiny_model
from torch import tensor

pytestmark = pytest.mark.workflow
ARTEFACTS = {
    "extract": "*.npy",
    "perturb": "*.npz",
    "embed": "*.npz",
    "train": "*.safetensors",
    "infer": "*.npz",
    "score": "*.csv",
    "manifest": "manifest.json",
}
CUSTOM_CODE = """
import numpy as np
from safetensors.torch import load_file
from tva.defences.transformation import Transformation
from tva.study.classifier import LinearHead
from tva.victims.kinds.linear import LinearClassifier

def loss(adversarial, clean, attack, step):
    return load_file("loss.safetensors")["gain"] * (adversarial - clean).abs().flatten(1).mean(1)

class Darken(Transformation):
    def __call__(self, pixels, span):
        return pixels * float(np.load("defence.npy"))

class Victim(LinearClassifier):
    def predict(self, examples):
        return [float(open("sign").read()) * logits for logits in super().predict(examples)]

def build_victim(settings, *arguments):
    return Victim(LinearHead(kind="linear", backbone=""), *arguments)
"""


def count_videos(records):
    counts = Counter()
    for record in records:
        counts[record["rule"]] += record["metrics"].get("videos", 0)
    return +counts


def find_artefact(project, rule):
    return min(project.directory.glob(f"work/{rule}/*/{ARTEFACTS[rule]}"))


def test_deleted_outputs_are_recomputed_and_a_dry_run_says_so(project):
    before = project.read_results()
    shutil.rmtree(project.directory / "work/perturb")
    (project.directory / "reports/small/tables/main.tex").unlink()
    project.run("--dry-run")
    assert project.output.count("rule perturb:") == 2
    assert count_videos(project.run())["perturb"] == 6
    assert (project.directory / "reports/small/tables/main.tex").exists()
    pd.testing.assert_frame_equal(project.read_results(), before)

    find_artefact(project, "infer").unlink()
    assert count_videos(project.run()) == {"infer": 1}
    assert project.run() == []


def test_forcerun_recomputes_a_rule_and_what_reads_its_new_files(project):
    before = project.list_mtimes("*.npz")
    assert count_videos(project.run("--forcerun", "perturb")) == {"perturb": 6, "embed": 6}
    assert {path.parts[-3] for path in project.list_changed("*.npz", before)} == {"perturb", "embed"}


def test_corrupt_files_are_named_set_aside_and_recomputed(project):
    before, paths = project.read_results(), [find_artefact(project, rule) for rule in ARTEFACTS]
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[:128] + bytes(len(content) - 128))
    project.run()
    assert all(f"{path.relative_to(project.directory)} is corrupt" in project.output for path in paths)
    assert len(list(project.directory.glob("work/corrupt/*"))) == len(paths)
    pd.testing.assert_frame_equal(project.read_results(), before)


def test_corruption_that_keeps_size_and_time_is_found_by_the_job_that_reads_the_file(project):
    originals = {path: (path.read_bytes(), path.stat()) for path in project.directory.glob("work/extract/*/*.npy")}
    for path, (content, status) in originals.items():
        path.write_bytes(content[:128] + bytes(len(content) - 128))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    project.config["experiments"]["main"]["attacks"] = ["i-fgsm"]
    project.run(succeeds=False)
    assert "is corrupt" in project.output[-1000:]
    assert count_videos(project.run())["extract"] == 3
    assert sum(path.read_bytes() == content for path, (content, _) in originals.items()) == 3


def test_until_runs_a_stage_before_any_checkpoint_has(tmp_path):
    project = Project.create(tmp_path)
    assert set(count_videos(project.run("--until", "perturb"))) == {"manifest", "extract", "perturb"}
    assert len(list(tmp_path.glob("work/perturb/*/*.npz"))) == 6
    assert not (tmp_path / "reports").exists()


def test_an_experiment_that_leaves_the_config_leaves_the_report(project):
    (project.directory / "reports/small/tables/notes.md").write_text("not generated")
    project.config["experiments"] = {"renamed": project.config["experiments"]["main"] | {"figure": None}}
    project.run()
    names = {path.name for path in project.directory.glob("reports/small/*/*")}
    assert names == {"notes.md", "renamed.csv", "renamed.md", "renamed.tex"}


def test_a_file_that_a_custom_loss_defence_or_victim_reads_reruns_what_uses_it(project):
    def read_accuracy():
        rows = project.read_results().query("metric == 'accuracy' and attack == 'clean' and victim == 'custom'")
        return rows.set_index("defence").value.to_dict()

    (project.directory / "custom.py").write_text(CUSTOM_CODE)
    save_file({"gain": tensor(1.0)}, project.directory / "loss.safetensors")
    np.save(project.directory / "defence.npy", 1.0)
    (project.directory / "sign").write_text("1")
    project.config["attacks"] = {"custom": {"preset": "i-fgsm", "losses": {"custom:loss": 1}}}
    project.config["defences"] = {"dark": {"kind": "custom:Darken"}}
    project.config["victims"]["clips"] = {"custom": {"kind": "custom:build_victim", "backbone": "tiny", "frozen": True}}
    project.config["experiments"]["main"] |= {"attacks": ["custom"], "defences": ["dark"], "draws": 1, "figure": None}
    project.run()
    assert read_accuracy() == {"none": 1, "dark": 1}
    assert project.run() == []

    (project.directory / "sign").write_text("-1")
    assert count_videos(project.run()) == {"infer": 18}
    assert read_accuracy() == {"none": 0, "dark": 0}

    save_file({"gain": tensor(-1.0)}, project.directory / "loss.safetensors")
    np.save(project.directory / "defence.npy", 0.0)
    assert count_videos(project.run()) == {"perturb": 3, "embed": 12, "infer": 12}
    assert read_accuracy()["dark"] > 0


def test_a_copy_without_times_computes_nothing_follows_the_umask_and_leaves_the_original(finished, tmp_path):
    original = {path: path.stat().st_mtime_ns for path in finished.directory.rglob("*")}
    subprocess.run(["cp", "-r", finished.directory, tmp_path / "copy"], check=True)
    project = Project(tmp_path / "copy", json.loads(json.dumps(finished.config)))
    assert set(count_videos(project.run())) <= {"manifest", "train"}
    assert original == {path: path.stat().st_mtime_ns for path in finished.directory.rglob("*")}

    for name in ("work", "reports"):
        shutil.rmtree(project.directory / name)
    project.run(umask=0o002)
    paths = [path for name in ("work", "reports") for path in (project.directory / name).rglob("*")]
    assert [path for path in paths if not path.is_symlink() and path.stat().st_mode & 0o060 != 0o060] == []


def test_a_study_continues_after_the_hub_cache_has_moved(project, monkeypatch):
    repository = project.directory / "cache/models--lab--tiny"
    save_tiny_model("dinov2", repository / "snapshots" / ("a" * 40))
    project.config["encoders"]["other"] = {"model": "lab/tiny", "revision": "a" * 40}
    project.config["experiments"]["main"]["surrogate"] = "other"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent))
    project.run("--until", "fetch_weights")
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent.rename(project.directory / "moved")))
    records = project.run("--until", "perturb")
    assert [(record["rule"], record["metrics"]["videos"]) for record in records] == [("perturb", 3)]


def test_export_overwrites_only_what_it_wrote(project):
    def run_export():
        return subprocess.run(
            [TVA, "export", "work", "--out", "out"], cwd=project.directory, capture_output=True, text=True
        )

    assert run_export().returncode == run_export().returncode == 0
    first, second, *_ = sorted(project.directory.glob("out/**/*.avi"))
    first.write_text("my own edit")
    second.unlink()
    assert f"{first.name} exists" in run_export().stderr
    assert (first.read_text(), second.exists()) == ("my own edit", False)


@pytest.mark.parametrize(("text", "cause"), [("attack: {}\n", "'attack'"), ("oops: [1\n", "line")])
def test_a_duplicate_key_or_a_syntax_error_is_named(project, text, cause):
    with (project.directory / "study.yaml").open("a") as file:
        file.write(text)
    command = [TVA, "run", "--dry-run", "--configfile", "study.yaml"]
    result = subprocess.run(command, cwd=project.directory, capture_output=True, text=True)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_an_unwritable_home_is_named(tmp_path):
    (tmp_path / "file").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "file/home")}
    result = subprocess.run([TVA, "run", "--dry-run"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "XDG_CACHE_HOME" in result.stderr
    assert "Traceback" not in result.stderr
