"""A small study in a directory of its own, run through the real command."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml

from tva.cli.snakemake import WITHOUT_CONDA

ROOT = Path(__file__).parents[2]
TVA = Path(sys.executable).with_name("tva")
SOURCES = {"bars": "smptebars", "fractal": "mandelbrot"}


def build_small_study():
    return {
        "study": "small",
        "device": "cpu",
        "encoders": {"tiny": {"model": "toy_encoder:Toy"}},
        "datasets": {"clips": {"kind": "folder", "samples": 3, "sampling": {"size": 32, "frames": 8}}},
        "victims": {"clips": {"head": {"kind": "linear", "backbone": "tiny"}}},
        "attack": {"steps": 2, "step_size": 4},
        "experiments": {
            "main": {"datasets": ["clips"], "surrogate": "tiny", "attacks": ["tva"], "figure": {"kind": "bars"}},
        },
    }


def write_video(path, label, hue):
    path.parent.mkdir(parents=True, exist_ok=True)
    source = f"{SOURCES[label]}=size=64x48:rate=10,hue=h={hue}+20*t"
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-f", "lavfi", "-i", source, "-t", "1", path], check=True)


@dataclass
class Project:
    directory: Path
    config: dict

    @classmethod
    def create(cls, directory):
        directory.mkdir(exist_ok=True)
        shutil.copy(ROOT / "tests/support/toy_encoder.py", directory)
        rows = ["video,label,split"]
        for label in SOURCES:
            for index, split in enumerate(["train", "test", "test"]):
                write_video(directory / f"data/clips/{label} {index}.mp4", label, 10 * index)
                rows.append(f"{label} {index}.mp4,{label},{split}")
        (directory / "data/clips.csv").write_text("\n".join(rows))
        return cls(directory, build_small_study())

    def copy(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True, dirs_exist_ok=True)
        return Project(directory, json.loads(json.dumps(self.config)))

    def edit_code(self, module, old, new):
        """Change a private copy of the package, which later runs use."""
        package = self.directory / "edited/tva"
        if not package.exists():
            shutil.copytree(ROOT / "src/tva", package, ignore=shutil.ignore_patterns("__pycache__"))
            (package / "bundle").symlink_to(ROOT)
        source = (package / module).read_text()
        assert old in source
        (package / module).write_text(source.replace(old, new, 1))

    def start(self, *arguments, command=(TVA, "run"), options=WITHOUT_CONDA, configfile="study.yaml", **popen):
        (self.directory / configfile).write_text(yaml.safe_dump(self.config, sort_keys=False))
        return subprocess.Popen(
            [*command, *arguments, *options, "--configfile", configfile],
            cwd=self.directory,
            env=os.environ | {"PYTHONPATH": str(self.directory / "edited")},
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | popen,
        )

    def run(self, *arguments, succeeds=True, **launch_options):
        """Run, keep the output, and return the records of the jobs that ran, but for the one that always does."""
        before = self.list_mtimes("*.record.json")
        process = self.start(*arguments, **launch_options)
        self.output = process.communicate(timeout=1200)[0]
        assert (process.returncode == 0) == succeeds, self.output[-6000:]
        self.all_records = [json.loads(path.read_text()) for path in self.list_changed("*.record.json", before)]
        return [record for record in self.all_records if record["rule"] != "identify"]

    def list_mtimes(self, pattern):
        return {path: path.stat().st_mtime_ns for path in self.directory.glob(f"work/*/*/{pattern}")}

    def list_changed(self, pattern, before):
        return [path for path, mtime in self.list_mtimes(pattern).items() if before.get(path) != mtime]

    def read_results(self):
        return pd.read_csv(self.directory / "reports" / self.config["study"] / "results.csv")
