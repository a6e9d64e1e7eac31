HAS_LANGUAGE_MODELS = any(dataset.task == "questions" for dataset in study.datasets.values())


# Time a model for a few seconds, on the hardware where the study's jobs will run it.
use rule _step as trial with:
    wildcard_constraints:
        step="trial",
    resources:
        **get_resources(mem_mb=48000 if HAS_LANGUAGE_MODELS else 24000, runtime=30, gpu=GPUS),


rule trials:
    """For `tva check`: read the available data, download the models and time them."""
    localrule: True
    input:
        *adapter.find_trial_inputs(),
