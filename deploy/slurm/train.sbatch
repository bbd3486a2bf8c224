#!/bin/bash
# Trains past time limits and preemptions: sbatch train.sbatch python train.py
#SBATCH --job-name=training
#SBATCH --time=04:00:00
#SBATCH --mem=32G
#SBATCH --gpus=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -u

export RL_EXPORTER_RESUME=true
export RL_EXPORTER_RUN_ID=$SLURM_JOB_ID # a requeued job keeps it
export RL_EXPORTER_HOST=0.0.0.0
# A folder that the nodes and Prometheus share. Point the job's file_sd_configs at it.
export RL_EXPORTER_TARGETS_DIRECTORY=${RL_EXPORTER_TARGETS_DIRECTORY:-$HOME/rl-exporter-targets}

# Five minutes before the limit, send SIGTERM to the training, which saves a checkpoint and exits.
# It goes through scancel, because srun answers a SIGTERM of its own by killing its tasks.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# At a preemption, Slurm signals the training itself, and requeues the job.
trap : TERM

srun "$@" &
training=$!
while kill -0 "$training" 2>/dev/null; do
    wait "$training"
done
wait "$training"
status=$?

if $out_of_time && [ "$status" -ne 0 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
