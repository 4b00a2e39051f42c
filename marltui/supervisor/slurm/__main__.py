"""`python -m marltui.supervisor.slurm FIRST_RUN_FOLDER N_RUNS`, as a Slurm job's one task."""

import os
import sys
from pathlib import Path

from marltui.runs.run import Run
from marltui.supervisor.slurm.job import run_job

if __name__ == "__main__":
    folder, job = Path(sys.argv[1]), os.environ["SLURM_JOB_ID"]
    if int(sys.argv[2]) > 1:
        sweep, _, zeros = folder.name.rpartition("-")
        index = os.environ["SLURM_ARRAY_TASK_ID"]
        folder = folder.with_name(f"{sweep}-{index.zfill(len(zeros))}")
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}"
    run_job(Run(folder), job)
