# Compute embeddings with a frozen backbone, once for all the victims built on it.
use rule _step as embed with:
    input:
        frames=inputs("frames"),
        perturbations=inputs("perturbations"),
        backbone=inputs("backbone"),
    wildcard_constraints:
        step="embed",
    resources:
        **get_resources(mem_mb=12000, runtime=60, gpu=GPUS),


# Train a victim's weights. A retry resumes from the last epoch.
use rule _step as train with:
    input:
        frames=inputs("frames"),
        embeddings=inputs("embeddings"),
        backbone=inputs("backbone"),
    wildcard_constraints:
        step="train",
    priority: 1
    resources:
        **get_resources(mem_mb=24000, runtime=720, gpu=GPUS),


# Compute a victim's predictions on the stored videos.
use rule _step as infer with:
    input:
        frames=inputs("frames"),
        perturbations=inputs("perturbations"),
        embeddings=inputs("embeddings"),
        backbone=inputs("backbone"),
        victim=inputs("victim"),
    wildcard_constraints:
        step="infer",
    resources:
        **get_resources(mem_mb=12000, runtime=60, gpu=GPUS),


# Collect a language model's answers to questions about the stored videos.
use rule _step as ask with:
    input:
        frames=inputs("frames"),
        perturbations=inputs("perturbations"),
        victim=inputs("victim"),
    wildcard_constraints:
        step="ask",
    resources:
        **get_resources(mem_mb=48000, runtime=120, gpu=GPUS),


# The same for a model behind an endpoint, from the submit host. Only input defences need torch.
use rule _step as ask_endpoint with:
    input:
        frames=inputs("frames"),
        perturbations=inputs("perturbations"),
    wildcard_constraints:
        step="ask_endpoint",
    localrule: True
    threads: 1
    conda:
        "../../envs/models.yaml" if any(experiment.defences for experiment in study.experiments.values()) else "../../envs/data.yaml"
    resources:
        **get_resources(mem_mb=4000, runtime=120),
