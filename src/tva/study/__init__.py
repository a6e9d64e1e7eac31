"""The validated config, and the plan of work made from it. Snakemake imports this, so it imports no torch."""
