# Record the signals that attack detectors read, for a shard of videos.
use rule _step as observe with:
    input:
        frames=inputs("frames"),
        perturbations=inputs("perturbations"),
        encoders=inputs("encoders"),
    wildcard_constraints:
        step="observe",
    resources:
        **get_resources(mem_mb=12000, runtime=120, gpu=GPUS),


# Fit attack detectors on the training videos, and compute their scores on the test videos.
use rule _step as screen with:
    input:
        signals=inputs("signals"),
    wildcard_constraints:
        step="screen",
    resources:
        **get_resources(mem_mb=16000, runtime=60),
