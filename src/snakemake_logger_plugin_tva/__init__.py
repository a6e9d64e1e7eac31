"""The Snakemake logger plugin `tva`, which prints a study's progress. With `--quiet`, it replaces the console log."""

import logging
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

# Snakemake imports every installed plugin, for any workflow.
if TYPE_CHECKING:
    from tva.pipeline.progress import Progress

INTERVAL_SECONDS = 30


class LogHandler(LogHandlerBase):
    writes_to_file = needs_rulegraph = False
    has_filter = has_formatter = True

    def __post_init__(self) -> None:
        self.progress: Progress | None = None
        self._records: dict[int, Path] = {}

    @property
    def writes_to_stream(self) -> bool:
        return bool(self.common_settings.quiet) and not self.common_settings.dryrun

    def follow_progress(self, progress: Progress) -> None:
        def print_lines(start_time: float) -> None:
            while True:
                time.sleep(INTERVAL_SECONDS)
                print(progress.format_line(time.time() - start_time), file=sys.stderr, flush=True)

        self.progress = progress
        threading.Thread(target=print_lines, args=[time.time()], daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        event = fields.get("event")
        if event == LogEvent.JOB_INFO and self.progress:
            for path in filter(lambda path: path.endswith(".record.json"), fields["output"]):
                self._records[fields["jobid"]] = Path(path)
                self.progress.start_job(Path(path))
        elif event == LogEvent.JOB_FINISHED and self.progress and fields["job_id"] in self._records:
            self.progress.finish_job(self._records[fields["job_id"]])
        # The workflow itself ends with the cause of each failed job.
        is_job_failure = event == LogEvent.JOB_ERROR or fields.get("exception") == "RuleException"
        if (
            self.writes_to_stream
            and not is_job_failure
            and (record.levelno >= logging.WARNING or record.module == "conda")
        ):
            print(record.getMessage(), file=sys.stderr, flush=True)
