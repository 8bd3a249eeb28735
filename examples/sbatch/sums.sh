#!/bin/bash
#SBATCH --job-name=sums
#SBATCH --array=10-30:10%2
#SBATCH --time=00:05:00
#SBATCH --mem=100M
#SBATCH --output=%x-%a.out

n=$SLURM_ARRAY_TASK_ID
echo "The numbers from 1 to $n add up to $((n * (n + 1) / 2))"
