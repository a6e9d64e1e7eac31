"""A cache key changes when the results can, and only then."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml
from project import ROOT, build_small_study

from tva.planning import runtime
from tva.planning.lock_file import build_lock, read_lock
from tva.planning.plan import Plan
from tva.planning.runtime import Runtime
from tva.planning.source_code import find_imported_modules
from tva.study.config import parse_study

MODEL_RULES = {"perturb", "embed", "train", "infer"}
REPORT_RULES = {"score", "table", "figure", "results", "page"}
PRINT_KEYS = """
import json, sys
from tva.planning.plan import Plan
from tva.planning.runtime import Runtime
from tva.study.config import parse_study
plan = Plan(parse_study(json.loads(sys.argv[1])), Runtime())
plan.plan_study()
print(json.dumps(sorted([job.step.rule, job.step.cache_key] for job in plan.jobs.planned.values())))
"""


def build_config(**overrides):
    config = build_small_study() | {"encoders": {"tiny": {"model": "lab/tiny"}}, "data_dir": "absent"}
    config["datasets"]["clips"] |= {"kind": "ucf101", "archives": [{"url": "https://example.org/clips.zip"}]}
    return config | overrides


def list_keys(config=None, **runtime_fields):
    plan = Plan(parse_study(config or build_config()), Runtime(**runtime_fields))
    plan.plan_study()
    return {(job.step.rule, job.step.cache_key) for job in plan.jobs.planned.values()}


def list_changed_rules(before, after):
    return {rule for rule, _ in before - after}


def test_the_lock_file_accepts_the_source():
    assert build_lock([]) == read_lock(), (
        "The source has changed. Run `python -m tva.planning.lock_file --same-results`, or "
        "`--new-results MODULE...` if a change can alter a stored result."
    )


def test_every_step_depends_on_the_code_that_it_runs():
    assert {"tva.attacks.engine", "tva.encoders.base", "tva.study.attack"} <= find_imported_modules(
        ["tva.steps.perturb"]
    )
    assert "tva.study.attack" not in find_imported_modules(["tva.steps.extract"])


def test_an_edit_changes_keys_until_it_is_accepted_and_a_new_version_for_good(tmp_path):
    package = shutil.copytree(ROOT / "src/tva", tmp_path / "tva", ignore=shutil.ignore_patterns("__pycache__"))

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)

    def plan_keys():
        return set(map(tuple, json.loads(run_python("-c", PRINT_KEYS, json.dumps(build_config())))))

    def edit_module(name, old, new):
        source = (package / name).read_text()
        assert old in source
        (package / name).write_text(source.replace(old, new))

    original = plan_keys()
    edit_module("storage/files.py", "temporary_path", "renamed_path")
    edited = plan_keys()
    assert {rule for rule, _ in original & edited} == {"download", "fetch_weights"}
    run_python("-m", "tva.planning.lock_file", "--same-results")
    assert plan_keys() == original

    edit_module("attacks/losses/tc.py", "1 - ", "2 - ")
    run_python("-m", "tva.planning.lock_file", "--new-results", "tva.attacks.losses.tc")
    changed = sorted(rule for rule, _ in original - plan_keys())
    assert changed == sorted(["perturb", "embed", "infer", *REPORT_RULES]), "TVA's jobs, but not those of noise"


def test_the_precision_changes_the_keys_of_models_and_the_int8_backward_pass_those_of_attacks():
    float32 = list_keys()
    assert list_changed_rules(float32, list_keys(precision="bfloat16")) == MODEL_RULES | REPORT_RULES
    assert list_changed_rules(float32, list_keys(int8_backward=True)) == MODEL_RULES - {"train"} | REPORT_RULES
    assert list_keys(device="cuda") == float32


@pytest.mark.parametrize(
    ("env", "library", "component", "expected"),
    [
        ("models", "torch", 1, MODEL_RULES | REPORT_RULES),
        ("models", "torch", 2, set()),
        ("models", "pydantic", 1, set()),
        ("report", "scipy", 1, REPORT_RULES),
        ("report", "matplotlib", 1, {"figure", "page"}),
        ("data", "ffmpeg", 0, {"manifest", "extract", *MODEL_RULES, *REPORT_RULES}),
    ],
)
def test_a_library_s_minor_version_changes_the_keys_of_what_it_computes(tmp_path, env, library, component, expected):
    path = shutil.copytree(ROOT / "envs", tmp_path / "envs") / f"{env}.yaml"
    (line,) = [line for line in path.read_text().splitlines() if line.strip().startswith(f"- {library}=")]
    prefix, _, version = line.rpartition("=")
    numbers = [int(number) + (index == component) for index, number in enumerate(version.split("."))]
    path.write_text(path.read_text().replace(line, f"{prefix}={'.'.join(map(str, numbers))}"))
    assert list_changed_rules(list_keys(env_directory=ROOT / "envs"), list_keys(env_directory=path.parent)) == expected


def test_without_conda_the_installed_versions_count():
    import torch

    assert torch.__version__.startswith(Runtime().get_library_version("models", "torch") + ".")
    assert Runtime().get_library_version("data", "ffmpeg")


def test_names_scheduling_and_explicit_defaults_change_no_key_of_a_model_job():
    renamed = yaml.safe_load(yaml.safe_dump(build_config()).replace(" tiny", " other").replace("head", "probe"))
    renamed |= {"study": "other", "shard_size": 1, "attack": renamed["attack"] | {"epsilon": 8}}
    assert list_changed_rules(list_keys(), list_keys(renamed)) == REPORT_RULES


@pytest.fixture
def resolve_runtime(tmp_path, monkeypatch):
    """Resolve `auto` on a machine with the given CPU and GPU."""
    study = parse_study(build_config(device="auto", work_dir=tmp_path / "work"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def resolve(cpu_bfloat16, gpu_capability="", *, on_cluster=False, pin=False):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {gpu_capability}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(runtime, "has_cpu_bfloat16", lambda: cpu_bfloat16)
        resolved = Runtime.resolve(study, on_cluster=on_cluster, env_directory=None)
        if pin:
            resolved.pin_precision(study)
        return resolved.device, resolved.precision, resolved.int8_backward

    return resolve


def test_auto_is_resolved_from_the_hardware(resolve_runtime):
    assert resolve_runtime(False) == ("cpu", "float32", True)
    assert resolve_runtime(True) == ("cpu", "bfloat16", False)
    assert resolve_runtime(True, "7.5") == ("cuda", "float32", False)
    assert resolve_runtime(False, "9.0") == resolve_runtime(False, on_cluster=True) == ("cuda", "bfloat16", False)


def test_a_study_keeps_its_precision_where_it_can(resolve_runtime):
    resolve_runtime(False, pin=True)
    assert resolve_runtime(True) == ("cpu", "float32", True)
    assert resolve_runtime(False, on_cluster=True, pin=True) == ("cuda", "bfloat16", False)
    assert resolve_runtime(False) == ("cpu", "bfloat16", False)
