"""Job steps: the `srun` that a job finds on its `PATH`, and the tasks that it starts on the job's slots."""
