"""What a build takes, from each file's cost in 2.6.0. `benchmarks/costs.py` writes the table."""

import re
from collections.abc import Collection
from pathlib import Path

from gpuwheel.recipes.base import Choice, Cost, Spent

TABLE = Path(__file__).with_name("costs.tsv")
# For the files that the table lacks.
JOB_MIB = 1024
HEAVY = {r"flash[-_]att": 4300, r"\.cu$": 2600, r"/(Register\w+|python_\w+|\w+Type_\d+|init)\.cpp$": 2500}


def measured_cost(choice: Choice, left_out: Collection[str]) -> Cost:
    """`left_out` are patterns for the files of features that are off."""
    absent = re.compile("|".join(left_out) or "$^").search
    files = {}
    for line in TABLE.read_text(encoding="utf-8").splitlines():
        seconds, mib, name = line.split("\t")
        if not absent(name):
            passes = len(choice.archs) if name.endswith(".cu") else 1
            files[name] = Spent(float(seconds) * passes, int(mib))
    return Cost(disk_gib=15, job_mib=JOB_MIB, heavy=HEAVY, files=files)
