import sys
from pathlib import Path

from tva.errors import TvaError
from tva.executables import ensure_executable
from tva.pipeline.job_environment import build_shell_prefix
from tva.pipeline.rules import WorkflowAdapter
from tva.planning.plan import get_publishing_key, get_report_directory
from tva.study.config import parse_study
from tva.study.config_file import check_config_file

# A config that is not a whole study modifies the demo.
if not {"study", "experiments"} <= config.keys():

    configfile: Path(workflow.basedir, "config", "config.yaml")


try:
    for path in workflow.configfiles:
        check_config_file(Path(path))
    study = parse_study(config)
    if workflow.deployment_settings.deployment_method:
        ensure_executable("conda")
except TvaError as error:
    sys.exit(str(error))

adapter = WorkflowAdapter(study, workflow, checkpoints)
inputs = adapter.find_inputs
shell.prefix(build_shell_prefix(study.work_dir))

REPORTS = get_report_directory(study)
# A job writes one file per video in its directory, and last its record, which stands for them in the DAG.
JOB = f"{study.work_dir}/{{step}}/{{key}}/{{name}}"
COMMAND = "python -m tva.pipeline.fork_server {rule} {params.ticket:q} > {log:q} 2>&1"
GPUS = int(study.device != "cpu")


wildcard_constraints:
    key=r"[0-9a-f]{16}",
    name=r"[\w-]+",


def double_on_retry(amount):
    return lambda wildcards, attempt: amount * 2 ** (attempt - 1)


def get_resources(*, mem_mb, runtime, **fixed):
    return {"mem_mb": double_on_retry(mem_mb), "runtime": double_on_retry(runtime), **fixed}


def get_publishing_path(step, name, suffix):
    return f"{study.work_dir}/{step}/{get_publishing_key(study)}/{name}.{suffix}"


rule _step:
    """The base of rules that store their results under a cache key. Each sets the wildcard `step` to its name."""
    output:
        record=f"{JOB}.record.json",
    log:
        f"{JOB}.log",
    benchmark:
        f"{study.work_dir}/benchmark/{{step}}/{{key}}/{{name}}.tsv"
    wildcard_constraints:
        step="(?!)",
    conda:
        "../../envs/models.yaml"
    threads: adapter.get_thread_count
    params:
        ticket=adapter.write_ticket,
    shell:
        COMMAND
