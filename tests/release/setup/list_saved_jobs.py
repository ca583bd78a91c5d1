"""Unpickles the jobs in these folders of work/, and prints the id of each that has tasks."""

import gzip
import pickle
import sys

for folder in sys.argv[1:]:
    with gzip.open(f"work/{folder}/job.save") as file:
        job = pickle.load(file)
    if list(job.tasks()):
        print(job.job_id())
