# Later cache keys depend on what these checkpoints find. Snakemake cannot derive a checkpoint from another rule.
HAS_FACES = any(dataset.kind == "faces" for dataset in study.datasets.values())


checkpoint download:
    """Download and unpack a data set, on the submit host."""
    localrule: True
    output:
        record=f"{JOB}.record.json",
    log:
        f"{JOB}.log",
    wildcard_constraints:
        step="download",
    conda:
        "../../envs/data.yaml"
    resources:
        **get_resources(mem_mb=2000, runtime=720),
    params:
        ticket=adapter.write_ticket,
    shell:
        COMMAND


checkpoint fetch_weights:
    """Download a model, on the submit host, and record its revision and checksum."""
    localrule: True
    output:
        record=f"{JOB}.record.json",
    log:
        f"{JOB}.log",
    wildcard_constraints:
        step="fetch_weights",
    conda:
        "../../envs/data.yaml"
    resources:
        **get_resources(mem_mb=2000, runtime=60),
    params:
        ticket=adapter.write_ticket,
    shell:
        COMMAND


checkpoint identify:
    """Build a custom encoder, and record the checksum of its weights. Every run repeats it."""
    localrule: True
    output:
        record=f"{JOB}.record.json",
    log:
        f"{JOB}.log",
    wildcard_constraints:
        step="identify",
    conda:
        "../../envs/models.yaml"
    resources:
        **get_resources(mem_mb=8000, runtime=30),
    params:
        ticket=adapter.write_ticket,
    shell:
        COMMAND


checkpoint manifest:
    """List, check and hash a data set's videos."""
    input:
        download=inputs("download"),
        source_manifest=inputs("source_manifest"),
    output:
        record=f"{JOB}.record.json",
    log:
        f"{JOB}.log",
    wildcard_constraints:
        step="manifest",
    conda:
        "../../envs/faces.yaml" if HAS_FACES else "../../envs/data.yaml"
    threads: adapter.get_thread_count
    resources:
        **get_resources(mem_mb=4000, runtime=120),
    params:
        ticket=adapter.write_ticket,
    shell:
        COMMAND


# Decode a shard of videos into frames.
use rule _step as extract with:
    input:
        manifest=inputs("manifest"),
    wildcard_constraints:
        step="extract",
    conda:
        "../../envs/data.yaml"
    resources:
        **get_resources(mem_mb=4000, runtime=120),
