#!/usr/bin/env bash
# Tests launch/slurm against a real one-node Slurm. It needs root, Debian's slurm-wlm and munge, and `cibp` on the PATH.
#
# Slurm runs in namespaces of its own: its only network is a private loopback, it cannot see another Slurm, and all its
# processes end with this script. Where it cannot run it says why and exits 0, or 1 if CIBP_REQUIRE_SLURM is set.
set -euo pipefail
launch="$(cd "$(dirname "$0")/../../launch/slurm" && pwd)"
PATH="$PATH:/usr/sbin:/sbin"

cannot_run() {
  echo "SKIPPED: the Slurm scripts were NOT tested, because $1." >&2
  [ -z "${CIBP_REQUIRE_SLURM:-}" ]
  exit
}

if [ "${1:-}" != --inside ]; then
  for program in munged slurmctld slurmd sbatch unshare ip; do
    command -v "$program" >/dev/null || cannot_run "$program is not installed (apt-get install slurm-wlm munge iproute2)"
  done
  command -v cibp >/dev/null || { echo "cibp is not on the PATH. Activate the environment." >&2 && exit 1; }
  [ "$(id -u)" = 0 ] || cannot_run "Slurm's daemons need root"
  isolated=(unshare --net --uts --pid --mount-proc --kill-child)
  "${isolated[@]}" true 2>/dev/null || cannot_run "this machine does not allow private namespaces"
  scratch="$(mktemp -d /tmp/cibp-slurm.XXXXXX)"
  trap 'rm -rf "$scratch"' EXIT
  "${isolated[@]}" bash "$0" --inside "$scratch"
  exit
fi

[ $$ = 1 ] || { echo "Run this script with no arguments." >&2 && exit 2; }
cd "$2"
unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}" {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY
export SLURM_CONF="$PWD/slurm.conf" JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=1 JAX_DISABLE_MOST_OPTIMIZATIONS=1
export JAX_COORDINATOR_PORT=29500 JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:29500
export CIBP_CACHE_DIR="$PWD/cache" OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

fail() {
  echo "FAILED: $1" >&2
  scontrol show job >&2 || true
  tail -n 30 ./*.out ./*.log >&2 || true
  exit 1
}

# await DESCRIPTION COMMAND...
await() {
  local deadline=$((SECONDS + 600))
  until "${@:2}"; do
    [ "$SECONDS" -lt "$deadline" ] || fail "timed out waiting for $1"
    sleep 0.2
  done
}

start_slurm() {
  hostname localhost
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo # Without a second address, getaddrinfo finds no IPv4 at all.
  chmod 755 .
  mkdir state spool
  (umask 077 && head -c 128 /dev/urandom >munge.key)
  cat >slurm.conf <<EOF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=localhost Default=YES State=UP
EOF
  munged --foreground --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \
    --seed-file="$PWD/munge.seed" >munge.log 2>&1 &
  await munge test -S munge.socket
  slurmctld -D >slurmctld.log 2>&1 &
  slurmd -D -N localhost >slurmd.log 2>&1 &
  await Slurm node_is_idle
}

node_is_idle() { [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; }
queue_is_empty() { [ -z "$(squeue --noheader)" ]; }
has_checkpoint() { compgen -G "$1/progress/*[0-9]" >/dev/null || { queue_is_empty && fail "the job ended too soon"; }; }
expect() { grep -q -- "$1" "$2" || fail "$2 does not say: $1"; }
completed() { scontrol show job "$1" | grep 'JobState=COMPLETED' >/dev/null || fail "job $1 did not complete"; }

start_slurm
python - >table.csv <<'EOF'
import random

random.seed(0)
print("y,age,x0,x1")
for y in [0, 1] * 100:
    age = random.gauss(y, 1)
    print(y, age, random.gauss(2 * y, 1), random.gauss(age, 1), sep=",")
EOF
printf '%s\n' --table=table.csv --inputs=x0,x1 --label=y --confounders=age --method=plain --widths=4 --seeds=2 \
  --steps=60 --validate_every=2 --learning_rate=0.03 --checkpoint_seconds=0 >job.flags

echo "A job of two tasks is warned, saves, requeues itself and resumes."
job="$(sbatch --parsable --ntasks=2 "$launch/train.sbatch" --flagfile=job.flags --workdir=two --noreport)"
await "a checkpoint" has_checkpoint two/checkpoints/plain/0-1
scancel --signal=USR1 "$job"
await "the job's end" queue_is_empty
completed "$job"
expect "SIGUSR1: saved at step" "slurm-$job.out"
expect "runs 0-1: resuming from step" "slurm-$job.out"

echo "A job array, one slice of which is requeued, is merged into one report."
read -r _ _ array _ _ merge _ < <("$launch/array.sh" 2 "my array" --time=30 -- --flagfile=job.flags)
await "a checkpoint" has_checkpoint "my array/checkpoints/plain/1-1"
scancel --signal=USR1 "${array}_1"
await "the merge" queue_is_empty
completed "${merge%.}"
expect "run 1: resuming from step" "slurm-${array}_1.out"
expect "</html>" "my array/report.html"

python - <<'EOF' || fail "the two ways of training differ"
import json
import math
from pathlib import Path

two, array = (json.loads(Path(name, "metrics.json").read_text())["methods"]["plain"] for name in ("two", "my array"))
assert [run["steps"] for run in array["runs"]] == [60, 60] and "performance" in array
for ours, theirs in zip(two["runs"], array["runs"], strict=True):
    assert math.isclose(ours["criterion"], theirs["criterion"], rel_tol=1e-4), (ours, theirs)
EOF
echo "PASSED: the Slurm scripts."
