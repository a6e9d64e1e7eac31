#!/usr/bin/env bash
# Run a command against a throw-away one-node Slurm: with_slurm.sh CMD [ARG...]
# Needs root and: apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
# SACCT=1 adds accounting (also needs slurmdbd mariadb-server).
# Everything runs in a private network namespace that has only loopback, so CMD has no network:
# create conda envs and download models beforehand.
set -euo pipefail
[ -n "${IN_SLURM_NS:-}" ] || IN_SLURM_NS=1 exec unshare --net --mount bash "$0" "$@"
ip link set lo up
ip addr add 127.0.0.2/8 dev lo   # with 127.0.0.1 alone, a trial srun hung
D=$(mktemp -d); chmod 755 "$D"; mkdir "$D"/{state,spool}; H=$(hostname -s); pids=()
cleanup() {
  set +e; timeout 5 scancel --user "$(id -un)" 2>/dev/null
  for _ in $(seq 20); do [ -z "$(timeout 2 squeue -h 2>/dev/null)" ] && break; sleep 0.5; done
  for p in "${pids[@]}"; do kill "$p" 2>/dev/null; wait "$p" 2>/dev/null; done
  rm -rf "$D"
}
trap cleanup EXIT
start() { "$@" >"$D/$1.log" 2>&1 & pids=($! "${pids[@]}"); }
await() { for _ in $(seq 150); do eval "$1" >/dev/null 2>&1 && return; sleep 0.2; done
          echo "timed out: $1" >&2; tail -n 15 "$D"/*.log >&2; exit 1; }
# The Snakemake plugin drops SLURM_CONF inside jobs, so the config must sit at the default path.
mount --bind "$D" /etc/slurm
cat >"$D/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$H(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$D/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool
SlurmctldPidFile=$D/ctld.pid
SlurmdPidFile=$D/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$H NodeAddr=127.0.0.1 CPUs=8 RealMemory=128000 Gres=gpu:2
PartitionName=cpu Nodes=$H Default=YES State=UP
PartitionName=gpu Nodes=$H State=UP
CONF
mknod "$D/gpu0" c 1 3; mknod "$D/gpu1" c 1 3   # fake GPUs: copies of /dev/null
echo "Name=gpu File=$D/gpu[0-1]" >"$D/gres.conf"
head -c 128 /dev/urandom >"$D/munge.key"; chmod 600 "$D/munge.key"
start munged -F --key-file="$D/munge.key" --socket="$D/munge.sock" --pid-file="$D/munge.pid" --seed-file="$D/munge.seed"
await "munge -n -S $D/munge.sock"
if [ -n "${SACCT:-}" ]; then
  mariadb-install-db --no-defaults --user=root --datadir="$D/db" --auth-root-authentication-method=normal >"$D/dbinit.log" 2>&1
  start mariadbd --no-defaults --user=root --datadir="$D/db" --socket="$D/db.sock" --bind-address=127.0.0.1
  await "mariadb-admin --no-defaults -S $D/db.sock ping"
  printf '%s\n' AuthType=auth/munge "AuthInfo=socket=$D/munge.sock" DbdHost=localhost SlurmUser=root "PidFile=$D/dbd.pid" \
    StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StorageUser=root >"$D/slurmdbd.conf"
  chmod 600 "$D/slurmdbd.conf"
  printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1 \
    "AccountingStoragePass=$D/munge.sock" >>"$D/slurm.conf"
  start slurmdbd -D
  await "sacctmgr -n list cluster"
fi
start slurmctld -D
start slurmd -D
await 'sinfo -h -o %t | grep -qx idle'
"$@"
