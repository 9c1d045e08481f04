"""The benchmarks behind `tests/bench`."""

import os

CORES = os.cpu_count() or 1
MIB = 2**20
OURS = "frazil"


class Failure(RuntimeError):
    """An engine failed, or wrote a wrong table."""
