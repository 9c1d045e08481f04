"""A measured process and its descendants. The kernel keeps the totals, so sampling is rare and costs little."""

import ctypes
import os
import re
import select
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

PR_SET_CHILD_SUBREAPER = 36
# Looking for descendants reads the whole process table.
SEARCH_SECONDS = 1.0


class Family:
    def __init__(self, command: list[str], log: Path) -> None:
        # A process inherits the peak memory of the one that starts it. So a small shell does, and leaves it to us.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        self.log = log
        self.status: int | None = None
        self._started = self._searched = self._sampled = time.monotonic()
        launch = ["sh", "-c", 'log=$1; shift; "$@" >>"$log" 2>&1 & echo $!', "sh", str(log), *command]
        self.root = psutil.Process(int(subprocess.check_output(launch, cwd=log.parent)))
        self._exit = os.pidfd_open(self.root.pid)
        self._members = {self.root}
        self._cpu_s: dict[int, float] = {}
        self._peak_kib: dict[int, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.status is None:
            self._members.update(self.root.children(recursive=True))
        for member in self._members:
            with suppress(psutil.Error):
                member.kill()
        self.wait(None)
        for member in self._members - {self.root}:
            with suppress(ChildProcessError):
                os.waitpid(member.pid, 0)
        os.close(self._exit)

    @property
    def wall_s(self) -> float:
        return self._sampled - self._started

    @property
    def cpu_s(self) -> float:
        return sum(self._cpu_s.values())

    @property
    def peak_mib(self) -> float:
        return sum(self._peak_kib.values()) / 1024

    def wait(self, seconds: float | None) -> bool:
        """Bring the totals up to date once the root has ended or the time has passed, and say whether it has ended."""
        if self.status is not None:
            return True
        ended = bool(select.select([self._exit], [], [], seconds)[0])
        self._sample()
        if ended:
            _, status, usage = os.wait4(self.root.pid, 0)
            self.status = os.waitstatus_to_exitcode(status)
            self._peak_kib[self.root.pid] = max(usage.ru_maxrss, self._peak_kib.get(self.root.pid, 0))
        return ended

    def _sample(self) -> None:
        self._sampled = time.monotonic()
        if self._sampled - self._searched > SEARCH_SECONDS:
            self._searched = self._sampled
            self._members.update(self.root.children(recursive=True))
        for member in self._members:
            with suppress(psutil.Error, OSError):
                times = member.cpu_times()
                self._cpu_s[member.pid] = times.user + times.system
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text()):
                    self._peak_kib[member.pid] = int(peak[1])
