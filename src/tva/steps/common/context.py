"""A running job: which of its outputs are up to date, and the checksums of those that it writes."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tva.datasets.manifest import Sample, get_sample_path
from tva.jobspec import JobHeader
from tva.steps.common.read_tracker import ReadTracker
from tva.storage.checksums import (
    CHECKSUMS_SUFFIX,
    Checksum,
    find_checksums,
    hash_artefact,
    is_corrupt,
    quarantine_artefact,
    read_checksums,
    verify_artefact,
)
from tva.storage.files import compute_digest, write_json

log = logging.getLogger("tva")


class JobContext:
    def __init__(self, header: JobHeader, directory: Path) -> None:
        self.header, self.directory, self.device = header, directory, header.device
        self.working_seconds = 0.0
        self.read_tracker = ReadTracker(header, directory)
        self._checksums_path = directory / f"{header.name}.{CHECKSUMS_SUFFIX}"
        self._checksums = {name: checksum._asdict() for name, checksum in read_checksums(self._checksums_path).items()}
        self._input_digests: dict[Path, str] = {}
        self._outputs: set[Path] = set()
        self._required_paths: set[Path] = set()
        for path in (directory / name for name in self._checksums):
            if path.exists() and is_corrupt(path, directory):
                log.warning(quarantine_artefact(path, directory))

    def get_output_path(self, sample: Sample) -> Path:
        return get_sample_path(self.directory, sample)

    def list_pending(
        self,
        samples: Iterable[Sample],
        list_inputs: Callable[[Sample], Iterable[object]],
        get_path: Callable[[Sample], Path] | None = None,
    ) -> list[Sample]:
        """Return the samples whose output must be computed, each once."""
        by_path = {(get_path or self.get_output_path)(sample): sample for sample in samples}
        pending = [sample for path, sample in by_path.items() if not self.is_up_to_date(path, list_inputs(sample))]
        self._write_checksums()
        return pending

    def is_up_to_date(self, path: Path, inputs: Iterable[object] = ()) -> bool:
        """Whether the output `path` is intact, is not forced, and was computed from these files and values."""
        values = [hash_artefact(verify_artefact(item)) if isinstance(item, Path) else item for item in inputs]
        self._input_digests[path] = compute_digest(values)
        return self._adopt_output(path)

    def get_attempt_key(self, path: Path) -> str:
        """Return a key under which partial work on the output `path` can be resumed."""
        return compute_digest([self._input_digests[path], self.header.forced_run])

    def save(self, path: Path, write: Callable[..., None], *arguments: object, **keywords: object) -> None:
        """Call `write(path, ...)`, unless a job on an overlapping shard has just written the file."""
        if not self._adopt_output(path, reload=True):
            write(path, *arguments, **keywords)
            self.add_artefacts(path)

    def add_artefacts(self, *paths: Path) -> None:
        """List the checksums of files that the job has just written in its directory."""
        self.read_tracker.flush()
        for path in paths:
            checksum = Checksum(hash_artefact(path), self._input_digests.get(path, ""), self.header.forced_run)
            self._list_checksum(path, checksum)
        self._write_checksums()

    def add_outputs(self, *paths: Path) -> None:
        """Name further files whose change or deletion must rerun the job."""
        self._outputs.update(paths)

    def add_required_paths(self, *paths: Path) -> None:
        """Name outputs of which only the deletion must rerun the job, such as those that Snakemake touches."""
        self._required_paths.update(paths)

    def finish(self) -> dict[str, list[int] | None]:
        """Return the size and modification time of each output, for the job's record."""
        self.read_tracker.flush()
        self._write_checksums()
        outputs: dict[Path, list[int] | None] = dict.fromkeys(sorted(self._required_paths))
        for path in sorted({*self._outputs, self._checksums_path}):
            outputs[path] = [(status := path.stat()).st_size, int(status.st_mtime)]
        return {self.header.roots.contract(path): status for path, status in outputs.items()}

    @contextmanager
    def measure_work(self) -> Iterator[None]:
        """Count toward the record's `working_seconds`, which exclude start-up, loading models and saving."""
        start_time = time.monotonic()
        yield
        self.working_seconds += time.monotonic() - start_time

    def track_progress[Item](self, samples: Sequence[Sample], results: Iterable[Item]) -> Iterator[tuple[Sample, Item]]:
        """Pair each sample with its lazily computed result, and log the remaining time."""
        start_time, pairs = time.monotonic(), zip(samples, results, strict=True)
        for done_count in range(1, len(samples) + 2):
            with self.measure_work():
                if (pair := next(pairs, None)) is None:
                    return
            yield pair
            remaining_seconds = (time.monotonic() - start_time) / done_count * (len(samples) - done_count)
            log.info("%d/%d %s, about %.0f s remaining", done_count, len(samples), pair[0].id, remaining_seconds)

    def _adopt_output(self, path: Path, *, reload: bool = False) -> bool:
        checksums = find_checksums(path, self.directory, reload=reload) if path.exists() else None
        if checksums == []:
            log.warning(quarantine_artefact(path, self.directory))
        for checksum in checksums or []:
            is_forced = self.header.forced_run not in (None, checksum.forced_run)
            if checksum.inputs == self._input_digests.get(path, "") and not is_forced:
                self._list_checksum(path, checksum)
                return True
        return False

    def _list_checksum(self, path: Path, checksum: Checksum) -> None:
        self._checksums[str(path.relative_to(self.directory))] = checksum._asdict()
        self._outputs.add(path)

    def _write_checksums(self) -> None:
        write_json(self._checksums_path, self._checksums)
