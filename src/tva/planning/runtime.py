"""The device, precision and library versions that a study's jobs will use, found without importing torch."""

import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from tva.jobspec import Device, Precision
from tva.storage.files import read_json_or_empty, write_json
from tva.study.config import Study

MIN_BFLOAT16_COMPUTE_CAPABILITY = 8
DISTRIBUTION_NAMES = {"PIL": "pillow", "skimage": "scikit-image", "sklearn": "scikit-learn"}


class Runtime(BaseModel, frozen=True):
    device: Device = "cpu"
    precision: Precision = "float32"
    int8_backward: bool = False
    env_directory: Path | None = None
    """The directory of the conda env files, or None if jobs run in the current environment."""

    @classmethod
    def resolve(cls, study: Study, *, on_cluster: bool, env_directory: Path | None) -> Self:
        """Resolve `auto` once for all jobs, so that no table mixes precisions.

        A study keeps the precision that it was started with, so its later stages can run on other hardware.
        """
        capability = None if on_cluster or study.device == "cpu" else find_gpu_compute_capability()
        device: Device = "cuda" if on_cluster or capability else "cpu"
        device = device if study.device == "auto" else study.device
        if study.precision != "auto":
            return cls(device=device, precision=study.precision, env_directory=env_directory)
        supports_int8 = device == "cpu" and platform.machine() == "x86_64"
        if device == "cuda":
            has_bfloat16 = capability is None or capability >= MIN_BFLOAT16_COMPUTE_CAPABILITY
        else:
            has_bfloat16 = has_cpu_bfloat16()
        precision: Precision = "bfloat16" if has_bfloat16 else "float32"
        int8_backward = supports_int8 and not has_bfloat16
        pinned = read_json_or_empty(get_precision_path(study))
        if pinned and (supports_int8 or not pinned["int8_backward"]):
            if pinned["precision"] != precision:
                print(
                    f"The study keeps the precision that it was started with, {pinned['precision']}. "
                    f"Set `precision: {precision}` to recompute it at this hardware's speed.",
                    file=sys.stderr,
                )
            precision, int8_backward = pinned["precision"], pinned["int8_backward"]
        return cls(device=device, precision=precision, int8_backward=int8_backward, env_directory=env_directory)

    def pin_precision(self, study: Study) -> None:
        content, path = self.model_dump(include={"precision", "int8_backward"}), get_precision_path(study)
        if study.precision == "auto" and read_json_or_empty(path) != content:
            write_json(path, content)

    def get_library_version(self, env: str, library: str) -> str | None:
        """Return the major and minor version of a library, named as it is imported, in the conda env `env`."""
        name = DISTRIBUTION_NAMES.get(library, library)
        if self.env_directory:
            version = _read_pinned_versions(self.env_directory / f"{env}.yaml").get(name)
        else:
            version = _find_installed_version(name)
        return version and ".".join(version.split(".")[:2])


def get_precision_path(study: Study) -> Path:
    return study.work_dir / "precision" / f"{study.study}.json"


def find_gpu_compute_capability() -> float | None:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return min(map(float, re.findall(r"^\d+\.\d+$", output, re.MULTILINE)), default=None)


def has_cpu_bfloat16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


@cache
def _read_pinned_versions(path: Path) -> dict[str, str]:
    return dict(re.findall(r"^\s*- ([\w-]+?)(?:-base)?==?([\w.]+)", path.read_text(), re.MULTILINE))


@cache
def _find_installed_version(name: str) -> str | None:
    if name == "ffmpeg":
        output = subprocess.check_output([name, "-version"], text=True) if shutil.which(name) else ""
        return match[1] if (match := re.match(r"ffmpeg version n?([\w.]+)", output)) else None
    return next((distribution.version for distribution in metadata.distributions(name=name)), None)
