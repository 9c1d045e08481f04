"""Writing Flink's DDL, running `frazil sql`, and typing into it."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
from pathlib import Path

from . import PATIENCE_SECONDS, Row, wait_for
from .kafka import Topic
from .runner import Argument, Frazil

PROMPT = "Frazil SQL> "
BOUNDED = {"scan.bounded.mode": "latest-offset"}
BATCH = "SET 'execution.runtime-mode' = 'batch';"
CHANGES = "SET 'sql-client.execution.result-mode' = 'changelog';"


def with_clause(options: dict[str, str]) -> str:
    return "WITH (" + ", ".join(f"'{key}' = '{value}'" for key, value in options.items()) + ")"


def kafka_table(name: str, columns: str, topic: Topic, options: dict[str, str] | None = None) -> str:
    """JSON from the topic's beginning, unless `options` name another format or `upsert-kafka`."""
    chosen = {"connector": "kafka", "topic": topic.name, "properties.bootstrap.servers": topic.kafka.address}
    chosen |= options or {}
    if chosen["connector"] == "kafka":
        chosen = {"scan.startup.mode": "earliest-offset", "format": "json"} | chosen
    else:
        chosen = {"key.format": "json", "value.format": "json"} | chosen
    return f"CREATE TABLE {name} ({columns}) {with_clause(chosen)};\n"


def hadoop_catalog(warehouse: Path, name: str = "ice") -> str:
    options = {"type": "iceberg", "catalog-type": "hadoop", "warehouse": warehouse.as_uri()}
    return f"CREATE CATALOG {name} {with_clause(options)};\n"


def query(frazil: Frazil, script: str, *arguments: Argument) -> list[Row]:
    return frazil("sql", "--output", "json", *arguments, "-e", script).rows


def refusal(frazil: Frazil, script: str) -> str:
    return frazil("sql", "-e", script, status=1).stderr


def cells(text: str) -> list[list[str]]:
    """The lines of the tables in some output, headings too."""
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


class Terminal:
    """`frazil sql` on a terminal of its own, which turns Ctrl-C into a signal."""

    def __init__(self, frazil: Frazil, *arguments: Argument) -> None:
        self._screen, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 200, 0, 0))
        command: list[Argument] = ["setsid", "--ctty", "--wait", frazil.binary, "sql", *arguments]
        env = frazil.env | {"TERM": "xterm", "NO_COLOR": "1"}
        self.child = subprocess.Popen(command, cwd=frazil.folder, env=env, stdin=device, stdout=device, stderr=device)
        os.close(device)
        self._unread = b""
        self.expect(PROMPT)

    def type(self, keys: str) -> None:
        os.write(self._screen, keys.replace("\n", "\r").encode())

    def expect(self, text: str) -> str:
        """Read up to and including `text`, and return that without the terminal's commands."""

        def arrived() -> bool:
            while text.encode() not in self._unread and select.select([self._screen], [], [], 0.05)[0]:
                self._unread += os.read(self._screen, 65536)
            return text.encode() in self._unread

        try:
            wait_for(arrived, repr(text), every=0)
        except (AssertionError, OSError):
            print(self._unread.decode(errors="replace"))
            raise
        before, _, self._unread = self._unread.partition(text.encode())
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", before.decode() + text)

    def enter(self, statement: str) -> None:
        """Type a statement, and read to where the editor hands the terminal over to it."""
        self.type(statement + "\n")
        self.expect("\x1b[?2004l")

    def run(self, statement: str) -> str:
        self.enter(statement)
        return self.expect(PROMPT)

    def watch(self, statement: str, until: str) -> str:
        """Run a query that has no end, and press Ctrl-C once it has shown `until`."""
        self.enter(statement)
        shown = self.expect(until)
        self.type("\x03")
        return shown + self.expect(PROMPT)

    def leave(self, keys: str = "QUIT;\n") -> None:
        self.type(keys)
        assert self.child.wait(PATIENCE_SECONDS) == 0

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
        os.close(self._screen)
