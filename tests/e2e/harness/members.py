"""The processes of a job that is shared through a consumer group."""

import re

from .runner import STREAMING, Process

SHARED = STREAMING | {"job.scale_out": True, "checkpoint.interval": 500, "job.retry.interval.seconds": 1}
SHORT_SESSION = {"kafka.config": {"session.timeout.ms": 6000}}


def await_shares(members: list[Process], expected: list[int]) -> None:
    """Wait until they read these numbers of partitions, in ascending order."""

    def share(member: Process) -> int:
        assert member.child.poll() is None, member.stderr
        return int([0, *re.findall(r"reads (\d+) of", member.stderr)][-1])

    members[0].wait_for(lambda: sorted(map(share, members)) == expected)
