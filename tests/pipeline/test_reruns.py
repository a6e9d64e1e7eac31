import shutil
from collections import Counter

import pandas as pd
import pytest
from project import write_video
from safetensors.torch import load_file, save_file
from tiny_models import save_tiny_model

pytestmark = pytest.mark.workflow
PUBLISHING = {"score", "table", "figure", "results", "page"}


def count_videos(records, label="attack"):
    """Count the videos that each rule worked on, by attack. Jobs that only publish are left out."""
    done = Counter()
    for record in records:
        if record["rule"] not in PUBLISHING:
            done[record["rule"], record["labels"].get(label)] += record["metrics"].get("videos", 0)
    return dict(done)


def expect_attacks(videos, *attacks):
    return {(rule, attack): videos for rule in ("perturb", "embed", "infer") for attack in attacks}


def test_a_second_run_does_nothing(project):
    assert project.run() == []
    assert [record["rule"] for record in project.all_records] == ["identify"]


def test_a_new_attack_runs_only_itself(project):
    project.config["experiments"]["main"]["attacks"].append("i-fgsm")
    assert count_videos(project.run()) == expect_attacks(3, "i-fgsm")
    assert set(project.read_results().attack) == {"clean", "noise", "tva", "i-fgsm"}


def test_a_new_seed_runs_only_itself(project):
    project.config["experiments"]["main"]["seeds"] = [0, 5]
    assert count_videos(project.run(), "seed") == expect_attacks(6, "5")


def test_a_larger_sample_runs_only_the_new_video(project):
    project.config["datasets"]["clips"]["samples"] = 4
    clean = {("extract", None): 1, ("embed", None): 1, ("infer", None): 1}
    assert count_videos(project.run()) == clean | expect_attacks(1, "noise", "tva")
    assert project.read_results().query("metric == 'accuracy'").n.eq(4).all()


def test_a_new_victim_reruns_no_attack(project):
    project.config["victims"]["clips"]["tuned"] = {"kind": "fine-tuned", "backbone": "tiny", "epochs": 1}
    assert count_videos(project.run(), "victim") == {("train", "tuned"): 2, ("infer", "tuned"): 9}


def test_a_figure_s_style_reruns_only_that_figure_and_the_page_that_shows_it(project):
    figure = project.directory / "reports/small/figures/main.png"
    before = figure.read_bytes()
    project.config["experiments"]["main"]["figure"]["palette"] = "dark"
    assert {record["rule"] for record in project.run()} == {"figure", "page"}
    assert figure.read_bytes() != before


def test_published_files_follow_the_config_without_snakemake_s_metadata(project):
    shutil.rmtree(project.directory / ".snakemake")
    project.config["experiments"]["main"]["figure"]["title"] = "Another title"
    assert {record["rule"] for record in project.run()} == {"figure", "page"}


def test_a_changed_budget_reruns_the_attacks_and_changing_it_back_reruns_none(project):
    before = project.read_results()
    project.config["attack"]["epsilon"] = 4
    assert count_videos(project.run()) == expect_attacks(3, "noise", "tva")
    assert set(project.read_results().query("attack != 'clean'").max_linf) == {4}
    del project.config["attack"]["epsilon"]
    assert count_videos(project.run()) == {}
    pd.testing.assert_frame_equal(project.read_results(), before)


def test_a_changed_video_reruns_only_that_video(project):
    project.config["datasets"]["clips"]["samples"] = None
    project.run()
    (project.directory / "data/clips/bars 0.mp4").touch()
    write_video(project.directory / "data/clips/bars 1.mp4", "bars", hue=90)
    done = count_videos(project.run())
    clean = {("manifest", None): 6, ("extract", None): 1, ("embed", None): 1, ("infer", None): 1}
    assert done == clean | expect_attacks(1, "noise", "tva")


def test_a_changed_loss_reruns_only_the_attacks_that_use_it(project):
    project.config["experiments"]["main"]["attacks"].append("mi-fgsm")
    project.run()
    project.edit_code("attacks/losses/tc.py", "\ndef ", "\n# A remark.\ndef ")
    assert project.run() == []
    project.edit_code("attacks/losses/tc.py", "1 - ", "2 - ")
    assert count_videos(project.run()) == expect_attacks(3, "tva")


def test_the_shard_size_changes_no_stored_video(project):
    before, stored = project.read_results(), project.list_mtimes("*.npz")
    project.config["shard_size"] = 2
    project.run()
    assert project.list_mtimes("*.npz") == stored
    pd.testing.assert_frame_equal(project.read_results(), before)


def test_changed_weights_rerun_what_uses_them_and_touched_ones_nothing(project):
    weights = save_tiny_model("dinov2", project.directory / "model") / "model.safetensors"
    project.config["encoders"]["other"] = {"model": "model"}
    project.config["experiments"]["main"]["surrogate"] = "other"
    project.config["datasets"]["clips"]["samples"] = 2
    project.run()
    weights.touch()
    assert [record["rule"] for record in project.run()] == ["fetch_weights"]
    save_file({key: 1.5 * value for key, value in load_file(weights).items()}, weights)
    assert count_videos(project.run()) == {("fetch_weights", None): 0} | expect_attacks(2, "tva")


def test_new_weights_behind_a_custom_encoder_rerun_what_uses_them(project):
    (project.directory / "custom.py").write_text(
        "from toy_encoder import Toy\n"
        "def build(size):\n"
        "    (toy := Toy(size)).projection.weight.data *= float(open('gain').read())\n"
        "    return toy\n"
    )
    project.config["encoders"]["custom"] = {"model": "custom:build"}
    project.config["experiments"]["main"]["surrogate"] = "custom"
    for gain in "23":
        (project.directory / "gain").write_text(gain)
        assert count_videos(project.run()) == expect_attacks(3, "tva")
