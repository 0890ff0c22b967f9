#!/usr/bin/env bash
# Runs a workflow's driver as a job:  sbatch driver.sbatch workflow.toml
#SBATCH --job-name=dmelm
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Worker jobs are submitted from inside this one, and must not inherit its sizes.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK

dmelm run "$@" &
driver=$!

# Shortly before the time limit, stop cleanly and queue again; the same command resumes.
trap 'kill -TERM "$driver"; wait "$driver"; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
# On preemption SLURM does the requeueing, and the driver needs a moment to cancel its workers.
trap 'kill -TERM "$driver" 2>/dev/null; wait "$driver"; exit' TERM
wait "$driver"
