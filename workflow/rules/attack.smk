# Train an attack's generator against the surrogate. A retry resumes from the last epoch.
use rule _step as train_generator with:
    input:
        frames=inputs("frames"),
        surrogate=inputs("surrogate"),
    wildcard_constraints:
        step="train_generator",
    priority: 1
    resources:
        **get_resources(mem_mb=12000, runtime=240, gpu=GPUS),


# Compute perturbations for a shard of videos, from the surrogate alone.
use rule _step as perturb with:
    input:
        frames=inputs("frames"),
        surrogate=inputs("surrogate"),
        generator=inputs("generator"),
    wildcard_constraints:
        step="perturb",
    resources:
        **get_resources(mem_mb=24000, runtime=240, gpu=GPUS),


# Measure the cosine similarity between an attack's gradients and a classifier's.
use rule _step as align with:
    input:
        frames=inputs("frames"),
        surrogate=inputs("surrogate"),
        backbone=inputs("backbone"),
        victim=inputs("victim"),
    wildcard_constraints:
        step="align",
    resources:
        **get_resources(mem_mb=8000, runtime=30, gpu=GPUS),


# Compute perturbations from a classifier's own gradients: a different threat, and the reference for the self-checks.
use rule _step as white_box with:
    input:
        frames=inputs("frames"),
        backbone=inputs("backbone"),
        victim=inputs("victim"),
    wildcard_constraints:
        step="white_box",
    resources:
        **get_resources(mem_mb=24000, runtime=240, gpu=GPUS),
