# snakemake --profile profiles/slurm
# Needs the `slurm` extra, and a project folder that every node sees.
# Set pack.jobs to spread packing, and train.device to cuda to ask for train.workers GPUs.
executor: slurm
jobs: 32
latency-wait: 60
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
