"""Version pins, installation of executables, and the virtual environment that `./run` creates."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from tva import executables
from tva.errors import TvaError

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def read_pinned_versions():
    """Map each package in envs/*.yaml to the set of its pinned versions."""
    versions = defaultdict(set)
    for path in ROOT.glob("envs/*.yaml"):
        *conda_specs, pip_section = yaml.safe_load(path.read_text())["dependencies"]
        pins = [spec.split("=")[:2] for spec in conda_specs] + [spec.split("==") for spec in pip_section["pip"]]
        for name, version in pins:
            versions[name].add(version)
    return versions


def test_envs_pin_one_version_of_each_package():
    assert {name: versions for name, versions in read_pinned_versions().items() if len(versions) > 1} == {}


def test_python_versions_agree():
    (env_version,) = read_pinned_versions()["python"]
    assert env_version.rpartition(".")[0] == PYTHON_VERSION
    assert PROJECT["requires-python"] == f">={PYTHON_VERSION}"


def test_env_pins_satisfy_pyproject_requirements():
    versions, extras = read_pinned_versions(), PROJECT["optional-dependencies"]
    for requirement in map(Requirement, [*PROJECT["dependencies"], *extras["models"], *extras["dev"]]):
        if not requirement.marker or requirement.marker.evaluate({"python_version": PYTHON_VERSION}):
            assert all(version in requirement.specifier for version in versions[requirement.name]), requirement
    assert {Requirement(text).name for text in extras["models"]} <= read_pinned_versions().keys()


def test_executables_match_env_pins():
    versions = read_pinned_versions()
    pins = {tuple(spec.split("=")) for specs in executables.PACKAGE_SPECS.values() for spec in specs if "=" in spec}
    # No env contains conda. The envs take numpy and pillow from PyPI, which has later releases than conda-forge.
    assert {name for name, version in pins if {version} != versions[name]} <= {"conda", "numpy", "pillow"}


def test_run_script_installs_the_required_rattler():
    (requirement,) = (text for text in PROJECT["dependencies"] if text.startswith("py-rattler"))
    assert f"'{requirement}'" in (ROOT / "run").read_text()


@pytest.mark.parametrize("module", ["__init__", "errors", "executables"])
def test_bootstrap_modules_parse_on_python_3_11(module):
    ast.parse((ROOT / f"src/tva/{module}.py").read_text(), feature_version=(3, 11))


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME"])
def test_unwritable_cache_directory_names_xdg_cache_home(tmp_path, monkeypatch, variable):
    # Root ignores permission bits, but no user can create a directory below a regular file.
    (tmp_path / "file").touch()
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "file/home"))
    with pytest.raises(TvaError, match=r"file/home.*set XDG_CACHE_HOME"):
        executables.install_program("ffmpeg")


def test_unwritable_lock_file_names_xdg_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "tva/install.lock").mkdir(parents=True)
    with pytest.raises(TvaError, match="set XDG_CACHE_HOME"):
        executables.install_program("ffmpeg")


def test_program_is_reinstalled_only_when_its_specs_change(tmp_path, monkeypatch):
    installed_specs = []

    async def install_packages(specs, prefix):
        installed_specs.append(specs)
        prefix.mkdir()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(executables, "_install_packages", install_packages)
    for python_spec in ("python=3.12", "python=3.12", "python=3.14"):
        monkeypatch.setitem(executables.PACKAGE_SPECS, "dlib", ["dlib=20", python_spec])
        executables.install_program("dlib")
    assert installed_specs == [["dlib=20", "python=3.12"], ["dlib=20", "python=3.14"]]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A checkout with a real virtual environment, in which tva is a mock that prints its arguments."""
    directory = tmp_path_factory.mktemp("installation") / "the checkout"
    subprocess.run([sys.executable, "-m", "venv", directory / ".venv"], check=True)
    shutil.copy(ROOT / "run", directory)
    (directory / ".python-version").write_text("{}.{}\n".format(*sys.version_info))
    for name in ("pyproject.toml", ".venv/installed-tva"):
        (directory / name).touch()
    write_script(directory / ".venv/bin/tva", 'echo tva "$@"')
    return directory


def write_script(path, command):
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)


def run_script(checkout, mock_directory):
    """Run `./run --dry-run` with a mock python3, which stops the script as soon as it starts to create a venv."""
    write_script(mock_directory / "python3", 'echo python3 "$@"; exit 1')
    environment = os.environ | {"PATH": f"{mock_directory}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run([checkout / "run", "--dry-run"], env=environment, capture_output=True, text=True).stdout


def test_run_script_reuses_a_valid_venv(checkout, tmp_path):
    (tmp_path / "symlink").symlink_to(checkout)
    assert run_script(checkout, tmp_path) == run_script(tmp_path / "symlink", tmp_path) == "tva run --dry-run\n"


def test_run_script_recreates_a_copied_venv(checkout, tmp_path):
    copy = shutil.copytree(checkout, tmp_path / "copy", symlinks=True)
    assert run_script(copy, tmp_path) == "python3 -m venv .\n"


def test_run_script_recreates_a_venv_of_another_python_version(checkout, tmp_path):
    shutil.copy(ROOT / "run", tmp_path)
    (tmp_path / ".venv").symlink_to(checkout / ".venv")
    (tmp_path / ".python-version").write_text("3.99\n")
    assert run_script(tmp_path, tmp_path) == "python3 -m venv .\n"
