"""The adapter between the plan and Snakemake: input functions, job spec files, locks, progress and MLflow."""
