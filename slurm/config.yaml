executor: slurm
configfile: [config/paper.yaml]
jobs: 100
local-cores: 4
latency-wait: 60
# Each retry doubles a job's memory and time. Slurm must not also requeue it, or two copies would run.
retries: 2
slurm-no-requeue: true
# Your site's names go here. Never set a job name: the plugin finds its jobs by its own.
# default-resources:
#   slurm_account: my-account
# set-resources:
#   perturb: {slurm_partition: gpu}
#   align: {slurm_partition: gpu}
#   embed: {slurm_partition: gpu}
#   train: {slurm_partition: gpu}
#   infer: {slurm_partition: gpu}
#   train_generator: {slurm_partition: gpu}
#   observe: {slurm_partition: gpu}
#   ask: {slurm_partition: gpu}
