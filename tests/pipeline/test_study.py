import json
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from archives import serve_directory, write_charades, write_thumos14, write_ucf101
from mlflow import MlflowClient
from project import ROOT, TVA, WITHOUT_CONDA, Project, build_small_study
from safetensors.torch import load_file
from tiny_models import save_tiny_model

pytestmark = pytest.mark.workflow
COLUMNS = "experiment dataset surrogate attack defence victim seed metric value ci_low ci_high n epsilon max_linf"


def list_tracked_runs(project):
    client = MlflowClient(f"sqlite:///{project.directory}/work/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("small").experiment_id])
    (study,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, study, [run for run in runs if run is not study]


def list_predictions(project, victim):
    records = project.directory.glob("work/infer/*/*.record.json")
    directories = {path.parent for path in records if json.loads(path.read_text())["labels"]["victim"] == victim}
    return sorted(np.load(path)["prediction"].tolist() for directory in directories for path in directory.glob("*.npz"))


def test_a_study_ends_in_its_public_files(finished):
    published = {str(path.relative_to(finished.directory)) for path in finished.directory.glob("reports/**/*.*")}
    expected = ["index.html", "results.csv", "figures/main.png", "figures/main.pdf"]
    expected += [f"tables/main.{suffix}" for suffix in ("csv", "md", "tex")]
    assert published == {f"reports/small/{name}" for name in expected}
    results = finished.read_results()
    assert set(COLUMNS.split()) <= set(results)
    assert set(results.query("attack == 'tva'").max_linf) == {8}
    assert results.query("attack == 'clean' and metric == 'accuracy'").value.item() == 1


def test_every_job_is_in_mlflow(finished):
    client, study, jobs = list_tracked_runs(finished)
    assert len(jobs) == len(finished.all_records)
    assert all(job.info.status == "FINISHED" and job.data.metrics for job in jobs)
    assert {"tables", "figures"} <= {artifact.path for artifact in client.list_artifacts(study.info.run_id)}


def test_a_broken_video_stops_the_study_before_any_model_loads_and_is_tracked(tmp_path):
    project = Project.create(tmp_path)
    (tmp_path / "data/clips/bars 1.mp4").write_bytes(b"")
    (tmp_path / "data/clips/fractal 2.mp4").unlink()
    assert project.run(succeeds=False) == []
    assert "bars 1.mp4" in project.output
    assert "fractal 2.mp4" in project.output
    assert [job.info.status for job in list_tracked_runs(project)[2]].count("FAILED") == 1

    project.config["datasets"]["clips"] |= {"skip_missing": True, "samples": None}
    project.config["tracking_uri"] = "http://127.0.0.1:9"
    project.run()
    accuracy = project.read_results().query("metric == 'accuracy'")
    assert set(zip(accuracy.n, accuracy.expected, strict=True)) == {(2, 4)}


def test_a_bad_config_is_rejected_before_any_job(tmp_path):
    project = Project(tmp_path, build_small_study() | {"atack": {}})
    project.run(succeeds=False)
    assert "did you mean 'attack'" in project.output
    assert "Traceback" not in project.output
    assert not (tmp_path / "work").exists()


def test_snakemake_s_own_report_holds_ours(project):
    project.run("--report", "report.html")
    page = (project.directory / "report.html").read_text()
    assert all(name in page for name in ("main.png", "main.csv", "index.html"))


def test_a_custom_victim_needs_no_edit_of_the_package(project):
    (project.directory / "custom.py").write_text(
        "from tva.study.classifier import LinearHead\n"
        "from tva.victims.kinds.linear import LinearClassifier\n"
        "def victim(settings, *rest):\n"
        "    return LinearClassifier(LinearHead(kind='linear', backbone='', **settings.options), *rest)\n"
    )
    victim = {"kind": "custom:victim", "backbone": "tiny", "frozen": True, "options": {"weight_decay": 0.1}}
    project.config["victims"]["clips"]["custom"] = victim
    project.config["experiments"]["main"]["gradient_videos"] = 3
    project.run()
    cosines = project.read_results().query("metric == 'gradient_cosine'").set_index("victim")
    assert cosines.n.to_dict() == {"head": 3, "custom": 3}
    assert 0.01 < abs(cosines.value["head"]) <= 1
    assert cosines.value["custom"] == pytest.approx(cosines.value["head"], rel=0.1), "the two heads are nearly one"


def test_the_paper_is_planned_without_data_and_shares_its_perturbations(tmp_path):
    def count_jobs(*targets):
        command = [TVA, "run", *targets, "--dry-run", *WITHOUT_CONDA, "--profile", "slurm"]
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        return Counter(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", output, re.MULTILINE))

    everything = count_jobs()
    assert (everything["download"], everything["train"], everything["fetch_weights"]) == (4, 8, 14)
    # Two shards of noise and eleven attacks on two data sets; Table 4 adds the four variants that Table 1 lacks.
    assert count_jobs("table1")["perturb"] == 2 * 12 * 2
    assert count_jobs("table1", "table4", "ablation")["perturb"] == 2 * (12 * 2 + 4)
    assert not (tmp_path / "data").exists()


def test_published_archives_run_end_to_end(tmp_path):
    save_tiny_model("videomae", tmp_path / "model")
    (served := tmp_path / "served").mkdir()
    archives = {"thumos14": write_thumos14(served), "charades": write_charades(served), "ucf101": write_ucf101(served)}
    detector = {"backbone": "tiny", "window": 16, "width": 16, "levels": 2, "epochs": 2}
    project = Project(tmp_path, build_small_study() | {"dataset_attack": {"thumos14": {"window": 16}}})
    project.config["encoders"]["tiny"]["model"] = "model"
    project.config["victims"] = {
        "thumos14": {kind: detector | {"kind": kind} for kind in ("actionformer", "adatad")},
        "charades": {kind: detector | {"kind": kind} for kind in ("tridet", "dyfadet")},
        "ucf101": project.config["victims"]["clips"],
    }
    main = project.config["experiments"]["main"]
    project.config["experiments"] = {
        "table1": main | {"datasets": ["thumos14", "charades"], "table": {"reported": "table1"}},
        "comparison": main | {"datasets": ["ucf101"]},
    }
    with serve_directory(served) as url:
        project.config["datasets"] = {
            kind: {
                "kind": kind,
                "archives": [{"url": f"{url}/{name}"} for name in names],
                "sampling": {"size": 32, "stride": 2},
            }
            for kind, names in archives.items()
        }
        records = project.run()
    scores = project.read_results().query("metric in ('average_map', 'accuracy') and attack == 'tva'")
    assert {"actionformer", "adatad", "tridet", "dyfadet", "head"} <= set(scores.victim)
    assert scores.value.between(0, 1).all()
    embedded = [
        r for r in records if r["rule"] == "embed" and r["labels"] == {"dataset": "charades", "backbone": "tiny"}
    ]
    assert len(embedded) == 2, "both frozen detectors share one pass over the training videos and one over the tests"
    assert project.run() == []

    (trained,) = [r["address"] for r in records if r["rule"] == "train" and r["labels"]["victim"] == "actionformer"]
    weights = load_file((tmp_path / "work/train" / trained).with_name("victim.safetensors"))
    torch.save({"state_dict_ema": {f"module.{key}": value for key, value in weights.items()}}, tmp_path / "given.pth")
    project.config["victims"]["thumos14"]["given"] = detector | {"kind": "actionformer", "checkpoint": "given.pth"}
    assert not {"train", "perturb"} & {record["rule"] for record in project.run("table1")}
    assert list_predictions(project, "given") == list_predictions(project, "actionformer") != []


def test_a_wheel_runs_outside_the_checkout(finished, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    project = Project.create(tmp_path / "elsewhere")
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", project.directory / "edited", *tmp_path.glob("*.whl")], check=True
    )
    project.run()
    assert all(link.resolve().is_relative_to(project.directory) for link in project.directory.glob("work/code/*/tva"))
    assert (project.directory / "edited/tva/bundle/profiles/default/config.yaml").exists()
    assert project.read_results().equals(finished.read_results())
