#!/usr/bin/env bash
# sbatch [its options] deploy/train.sbatch [the arguments of `driftwork train`]
#
#   DRIFTWORK_IMAGE      an Apptainer image; without it, the driftwork on PATH runs
#   DRIFTWORK_REQUEUES   the number of restarts after which the time limit ends the job
#
#SBATCH --job-name=driftwork
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

out_given=false sweep=false
for argument; do
    case "$argument" in
        out=* | +out=*) out_given=true ;;
        -m | --multirun) sweep=true ;;
    esac
done

# A requeued job keeps its id, so a folder named after it is found again.
job=$SLURM_JOB_ID name=$SLURM_JOB_ID
if [[ -n "${SLURM_ARRAY_TASK_ID:-}" ]]; then
    # One element has the id of the array, and that id alone would requeue them all.
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID name=$job
    if $sweep; then
        name=$SLURM_ARRAY_JOB_ID
        set -- "$@" "only=$SLURM_ARRAY_TASK_ID"
    fi
fi
$out_given || set -- "$@" "out=runs/slurm-$name"

command=(driftwork)
if [[ -n "${DRIFTWORK_IMAGE:-}" ]]; then
    # `exec`, because `run` would let a shell expand the arguments. Unpacked, because SLURM's
    # signals also kill the helper that mounts an image, just when the run has to save.
    command=(apptainer exec --unsquash ${SLURM_JOB_GPUS:+--nv} --bind "$PWD" --pwd "$PWD"
        "$DRIFTWORK_IMAGE" driftwork)
fi

cpus=${SLURM_CPUS_PER_TASK:-1}
export OMP_NUM_THREADS=$cpus MKL_NUM_THREADS=$cpus PYTHONUNBUFFERED=1
# This script runs on the first node, whose name in SLURM may be none that the network knows.
export MASTER_ADDR=${MASTER_ADDR:-$(uname -n)}

# SIGTERM to this shell means cancelled, or requeued already. Only wait for the run to save.
terminated=false
trap terminated=true TERM
status=0
# The first task to stop must not get the others killed while they save.
srun --cpus-per-task="$cpus" --kill-on-bad-exit=0 "${command[@]}" train "$@" || status=$?

if $terminated; then
    exit "$status"
elif ((status == 138)); then
    # SIGUSR1, the warning before the time limit. A solver starts anew each time, so one that
    # outlasts the limit would go round for ever.
    if ((${SLURM_RESTART_COUNT:-0} < ${DRIFTWORK_REQUEUES:-20})); then
        echo "The time limit is near: requeueing job $job." >&2
        scontrol requeue "$job"
    else
        echo "Not requeueing job $job: it has used up DRIFTWORK_REQUEUES." >&2
    fi
elif ((status == 143)); then
    # With a grace time only the tasks are signalled, and a job that ends early counts as failed.
    if [[ "$(SLURM_TIME_FORMAT=standard scontrol show job "$job")" == *PreemptTime=[0-9]* ]]; then
        echo "Preempted: requeueing job $job." >&2
        scontrol requeue "$job"
    fi
fi
exit "$status"
