from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/sources.smk"
include: "workflow/rules/attack.smk"
include: "workflow/rules/victims.smk"
include: "workflow/rules/attack_detection.smk"
include: "workflow/rules/results.smk"
include: "workflow/rules/check.smk"


rule report:
    """The whole study, ending in reports/<study>/index.html."""
    default_target: True
    input:
        *adapter.find_target_inputs(),


rule track:
    """Send the study's records to MLflow again."""
    localrule: True
    run:
        if not adapter.track_study(succeeded=(REPORTS / "index.html").exists()):
            raise WorkflowError("MLflow did not accept the records.")


for experiment in study.experiments:

    rule:
        name:
            experiment
        input:
            *adapter.find_target_inputs(experiment),


onstart:
    adapter.start_run()


onsuccess:
    adapter.finish_run(succeeded=True)


onerror:
    adapter.finish_run(succeeded=False)
