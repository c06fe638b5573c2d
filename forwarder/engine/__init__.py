"""Running a job: the pipeline, its tasks and the two-phase commit."""
