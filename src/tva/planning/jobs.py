"""Jobs, and the directories of their outputs.

A step config is a rule with its parameters, inputs and code. Its output directory is named by their cache key, and
holds one file per video, named by that video's content. A job applies a step config to a shard of videos and skips
those that are done, so sharding decides which job does the work but never where the result is stored.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE

from tva.jobspec import JobSpec, SampleJobSpec
from tva.planning.cache_key import apply_custom_reads, dump_canonically, identify_code
from tva.planning.runtime import Runtime
from tva.storage.custom_reads import find_changed_reads, load_reads
from tva.storage.files import compute_digest, read_json_or_empty
from tva.storage.path_roots import PathRoots
from tva.study.config import Study

type Labels = dict[str, str]
type JobInputs = Mapping[str, Sequence[Job[Any]]]


@dataclass(frozen=True)
class StepConfig[Spec: JobSpec]:
    rule: str
    cache_key: str
    directory: Path
    parameters: dict[str, Any]
    custom_modules: list[str]
    roots: PathRoots

    @property
    def relative_directory(self) -> str:
        return f"{self.rule}/{self.directory.name}"


@dataclass(frozen=True, eq=False)
class Job[Spec: JobSpec]:
    step: StepConfig[Spec]
    name: str
    spec: Spec
    inputs: JobInputs
    """The jobs that it depends on, by the name of the rule's input."""
    labels: Labels
    """Display names, which are no part of the cache key."""

    @cached_property
    def record(self) -> Path:
        return self.get_path("record.json")

    @property
    def title(self) -> str:
        return f"{self.step.rule} ({', '.join(self.labels.values())})" if self.labels else self.step.rule

    @property
    def dependencies(self) -> list[Job[Any]]:
        return [job for jobs in self.inputs.values() for job in jobs]

    def get_path(self, suffix: str) -> Path:
        return self.step.directory / f"{self.name}.{suffix}"

    def read_error(self, since: float = 0) -> str:
        """Return the error of its last failure after the time `since`, if it recorded one."""
        failure = read_json_or_empty(self.get_path("failed.json"))
        return failure["error"].removeprefix("TvaError: ") if failure and failure["started"] >= since else ""

    def is_complete(self) -> bool:
        """Whether it has run with this cache key, and no file that it wrote or its custom code read has changed."""
        record, roots = read_json_or_empty(self.record), self.step.roots
        if record.get("address") != f"{self.step.cache_key}/{self.name}" or "outputs" not in record:
            return False
        if self.step.custom_modules and find_changed_reads(load_reads(self.step.directory, self.name), roots):
            return False
        return all(_has_status(roots.expand(path), status) for path, status in record["outputs"].items())


@dataclass
class JobRegistry:
    """Every job planned so far, by the path of its record. A job that is added twice is one job."""

    study: Study
    runtime: Runtime
    planned: dict[Path, Job[Any]] = field(default_factory=dict)
    _resolved_keys: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.roots = PathRoots(
            cwd=Path.cwd(),
            work_dir=self.study.work_dir.absolute(),
            code_dir=self.study.code_dir.absolute(),
            hub_cache=Path(HF_HUB_CACHE).resolve(),
        )

    def configure_step[Spec: JobSpec](
        self,
        spec_type: type[Spec],
        parameters: dict[str, Any],
        input_keys: Any = None,
        plugin_modules: Iterable[str] = (),
        *,
        directory_key: Any = None,
    ) -> StepConfig[Spec]:
        """`input_keys` identifies the data and weights that the step reads.

        With `directory_key`, that value alone names the directory, and a new cache key replaces its content.
        """
        rule, rule_directory = spec_type.rule, self.study.work_dir / spec_type.rule
        code = identify_code(rule, tuple(plugin_modules), self.runtime)
        cache_key = compute_digest([rule, dump_canonically([parameters, input_keys]), code.digest])
        if code.custom_modules and directory_key is None:
            if cache_key not in self._resolved_keys:
                self._resolved_keys[cache_key] = apply_custom_reads(cache_key, rule_directory, self.roots)
            cache_key = self._resolved_keys[cache_key]
        name = cache_key if directory_key is None else compute_digest(dump_canonically(directory_key))
        return StepConfig(rule, cache_key, rule_directory / name, parameters, code.custom_modules, self.roots)

    def add[Spec: JobSpec](
        self, step: StepConfig[Spec], spec: Spec, inputs: JobInputs, labels: Labels, name: str = "all"
    ) -> Job[Spec]:
        job = Job(step, name, spec, inputs, labels)
        return self.planned.setdefault(job.record, job)

    def add_shard[Spec: SampleJobSpec](
        self, step: StepConfig[Spec], spec: Spec, inputs: JobInputs, labels: Labels
    ) -> Job[Spec]:
        name = "shard-" + compute_digest(sorted({sample.sha256 for sample in spec.samples}))
        return self.add(step, spec, inputs, labels, name)


def walk_dependencies(jobs: Iterable[Job[Any]]) -> Iterator[Job[Any]]:
    """Yield `jobs` and all that they depend on, each once."""
    pending, visited = list(jobs), set()
    while pending:
        if (job := pending.pop()) not in visited:
            visited.add(job)
            pending += job.dependencies
            yield job


def _has_status(path: str, expected: list[int] | None) -> bool:
    """Compare size and modification time, in whole seconds as archives keep it. None only requires existence."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path per output doubles the time of a large dry run)
    except OSError:
        return False
    return expected in (None, [status.st_size, int(status.st_mtime)])
