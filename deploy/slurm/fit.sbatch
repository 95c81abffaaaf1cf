#!/bin/bash
# Run `daskdr fit` in one allocation. From a folder that every node shares:
#
#     sbatch fit.sbatch catalog.zarr --target ssfr --output ssfr-fit
#
# For `predict`, `evaluate` or `convert`, put that word first:
#
#     sbatch fit.sbatch predict ssfr-fit catalog.zarr --output ssfr.zarr
#
# The first task's cores run the scheduler and the command, and the other tasks are workers. If a
# fit is cut short, submit it again: the passes that finished are not repeated.
#
#SBATCH --job-name=daskdr
#SBATCH --ntasks=10
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
# When Slurm gives a node up, it starts the job again. Do not add --no-kill: without its first node,
# the job would idle until its time limit.
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
[[ ${1:-} =~ ^(fit|predict|evaluate|convert)$ ]] || set -- fit "$@"

# Activate the Python environment here, unless you submit from inside it.

# The network between nodes, such as ib0. If empty, Dask chooses.
INTERFACE=${INTERFACE:-}
THREADS=${SLURM_CPUS_PER_TASK:-1}
MEMORY_MIB=$((THREADS * ${SLURM_MEM_PER_CPU:-2048}))
# Whatever starts a program once for each task at your site, such as "mpiexec".
LAUNCHER=${LAUNCHER:-srun --mpi=none --kill-on-bad-exit=0 --wait=0 --cpus-per-task=$THREADS}

# A job that is started again clears away what its lost node left.
prefix=$PWD/.daskdr-job.${SLURM_JOB_ID:-$HOSTNAME-$$}
rm -rf "$prefix".*
folder=$(mktemp -d "$prefix.XXXXXX")
trap 'kill $(jobs -p) 2>/dev/null || :; kill -KILL ${scheduler:-} 2>/dev/null || :; rm -rf "$folder"' EXIT

# Whoever reaches a Dask scheduler can run code as you, so only holders of this key may connect.
(
    umask 077
    openssl ecparam -name prime256v1 -genkey -noout -out "$folder/key.pem"
    openssl req -x509 -subj /CN=daskdr -days 60 -key "$folder/key.pem" -out "$folder/cert.pem"
)
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$folder/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$folder/key.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$folder/cert.pem"
done
# Dask always opens HTTP ports, and TLS does not cover them. Here they are on loopback, and empty.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'
# Dask's own malloc setting has each block's memory faulted in anew, which slows a fit.
export DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON="{'MALLOC_TRIM_THRESHOLD_': None}"
export DASK_LOGGING__DISTRIBUTED=warning

join=(--scheduler-file "$folder/scheduler.json")
listen=(--protocol=tls --no-dashboard --dashboard-address=127.0.0.1:0)
listen+=(${INTERFACE:+"--interface=$INTERFACE"})
but_first='((${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}} == 0)) || exec "$@"'
# At the time limit every process gets SIGTERM. The scheduler must outlast the command's clean-up.
without_sigterm='import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.execvp(sys.argv[1], sys.argv[1:])'

python -c "$without_sigterm" dask scheduler "${join[@]}" "${listen[@]}" --port=0 &
scheduler=$!
disown
until [[ -s $folder/scheduler.json ]]; do
    kill -0 "$scheduler" 2>/dev/null || exit 2 # It could not start, and has said why.
    sleep 0.2
done
$LAUNCHER bash -c "$but_first" worker dask worker "${join[@]}" "${listen[@]}" \
    --nthreads="$THREADS" --memory-limit="${MEMORY_MIB}MiB" --death-timeout=300 &
launcher=$!

trap 'exit 143' TERM # Takes effect once the command has ended.
status=0
# Text and compressed catalogs are unpacked in the job's folder, which goes however the job ends.
DASK_TEMPORARY_DIRECTORY=$folder daskdr "$1" "${join[@]}" --wait=300 "${@:2}" || status=$?

# The waits are short, as a node that is cut off would never answer.
timeout 20 python - "$folder/scheduler.json" <<'PYTHON' || true
import logging
import sys

from distributed import Client

with Client(scheduler_file=sys.argv[1]) as client:
    # Workers would log the scheduler's going as an error.
    client.run(logging.disable, on_error="ignore")
    client.shutdown()
PYTHON
timeout 10 tail --pid="$launcher" --follow /dev/null || true
exit "$status"
