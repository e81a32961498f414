#!/usr/bin/env bash
# Opt-in, as root: runs the SLURM profile on a one-node cluster that lives in a temporary folder.
# Needs Debian's slurm-wlm, munge and iproute2, and the `slurm` extra in the active environment.
set -euo pipefail

# In namespaces of its own, the cluster has only loopback, and ends with this script.
if [ "${1:-}" != inside ]; then
  exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc bash "$0" inside
fi
hostname localhost
ip link set lo up
# SLURM resolves names only if some address other than 127.0.0.1 is configured.
ip address add 127.0.0.2/8 dev lo

tests=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"
mkdir state spool

mungekey --create --keyfile munge.key
munged --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
  --pid-file "$scratch/munge.pid" --log-file "$scratch/munge.log" --seed-file "$scratch/munge.seed"

# The executor drops SLURM_CONF inside jobs. This mount is seen only in the namespace.
mount -t tmpfs none /etc/slurm
cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
SlurmctldLogFile=$scratch/slurmctld.log
SlurmdLogFile=$scratch/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=32000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
slurmctld
slurmd -N localhost
timeout 60 srun true || { tail ./*.log; exit 1; }

PYTHONPATH=$tests python -c 'import pathlib, support; support.write_images(pathlib.Path("photos"))'
python -c 'import timm; timm.models.save_for_hf(timm.create_model("test_resnet"), "tiny", safe_serialization=True)'
pipeline-alex init shop --images photos --task match \
  --set 'pack={jobs: 2, batch_size: 16}' --set "train={model: $scratch/tiny, epochs: 2, jobs: 2, workers: 2}"
cd shop
# This cluster keeps no accounts, so sacct cannot say how a job ended.
snakemake --profile profiles/slurm --slurm-status-command squeue \
  --slurm-init-seconds-before-status-checks 3 --seconds-between-status-checks 2 ||
  { tail -n 30 .snakemake/slurm_logs/*/*.log; exit 1; }
grep 'job 1 packed' logs/pack.1.log
grep 'choose: ' logs/train.choose.log
grep '2 workers under ddp' logs/train.log
pipeline-alex status | grep 'Everything is up to date'
echo "The workflow ran on SLURM."
