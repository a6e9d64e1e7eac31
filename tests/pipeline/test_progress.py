from project import build_small_study

from tva.datasets.manifest import get_sample_path
from tva.pipeline.progress import Progress
from tva.planning.cost_estimate import estimate_bytes, estimate_workloads
from tva.planning.plan import Plan
from tva.planning.runtime import Runtime
from tva.storage.files import write_json
from tva.study.config import parse_study


def plan_jobs(tmp_path):
    study = parse_study(build_small_study() | {"work_dir": tmp_path, "encoders": {"tiny": {"model": "not/fetched"}}})
    plan = Plan(study, Runtime())
    plan.plan_study()
    return study, {(job.step.rule, job.labels.get("attack")): job for job in plan.jobs.planned.values()}


def test_a_job_s_workload_counts_its_frames_and_passes(tmp_path):
    study, jobs = plan_jobs(tmp_path)
    assert [workload[1:] for workload in estimate_workloads(jobs["perturb", "tva"], study)] == [(3 * 8, 3 * 8 * 2)]
    assert [workload[1:] for workload in estimate_workloads(jobs["embed", "tva"], study)] == [(3 * 8, 0)]
    assert not [*estimate_workloads(jobs["perturb", "noise"], study), *estimate_workloads(jobs["infer", "tva"], study)]
    assert 0 < estimate_bytes(jobs["perturb", "tva"], study) < 3 * 8 * 32 * 32 * 3


def test_the_remaining_time_follows_the_workload_and_not_the_job_count(tmp_path):
    study, jobs = plan_jobs(tmp_path)
    progress, attack, embed = Progress(study), jobs["perturb", "tva"], jobs["embed", "tva"]
    for job in (attack, embed):
        progress.add_job(job)
    assert progress.format_line(10) == "Progress: 0 of 2 jobs done in 10 s"
    write_json(embed.record, {"working_seconds": 6000})
    progress.finish_job(embed.record)
    assert progress.format_line(6000) == "Progress: 17%, 1 of 2 jobs done in 100 min, about 8.3 h left"
    write_json(get_sample_path(attack.step.directory, attack.spec.samples[0]), {})
    progress.start_job(attack.record)
    assert progress.format_line(16000) == "Progress: 44%, 1 of 2 jobs done in 4.4 h, about 5.6 h left"
