"""Send a study's records to MLflow, from a separate process so that no error there can fail the run."""

import os
import subprocess
import sys
from contextlib import suppress

from tva.errors import TvaError
from tva.planning.plan import Plan
from tva.storage.files import write_json


def request_tracking(plan: Plan, *, succeeded: bool) -> bool:
    study, work_dir = plan.study, plan.study.work_dir.absolute()
    for name in study.experiments:
        with suppress(TvaError):
            plan.plan_experiment(name)
    with suppress(TvaError):
        plan.plan_study()
    records = (job.record if job.record.exists() else job.get_path("failed.json") for job in plan.jobs.planned.values())
    artifacts = (plan.report_directory / name for name in ("tables", "figures", "results.csv"))
    request = {
        "study": study.study,
        "artifact_root": str(work_dir / "mlflow-artifacts"),
        "config": study.model_dump(mode="json", exclude={"tracking_uri"}),
        "succeeded": succeeded,
        "records": [str(path) for path in records if path.exists()],
        "artifacts": [str(path) for path in artifacts if path.exists()],
        "uri": study.tracking_uri or f"sqlite:///{work_dir}/mlflow.db",
    }
    path = work_dir / "track" / f"{study.study}-{os.getpid()}.json"
    try:
        write_json(path, request)
        return subprocess.run([sys.executable, "-m", "tva.pipeline.tracking", path], check=False).returncode == 0
    except OSError as error:
        print(f"The run was not tracked: {error}", file=sys.stderr)
        return False
    finally:
        path.unlink(missing_ok=True)
