"""Doing what a page of the manual says, and comparing what happens with what it shows.

| Fenced block          | Is                                                                                      |
|-----------------------|-----------------------------------------------------------------------------------------|
| any with `file=NAME`  | Saved under that name                                                                   |
| `console`             | Commands after `$ `, each with its output. With `repeat`, each is run until it shows it |
| `sql shell`           | Typed into `frazil sql`. A `text` block after it is what the last statement shows       |

In an output, `...` stands for any text within a line. A page may leave out lines of standard error, but no warning.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labkit.services import kafka_tool

from . import CHECKOUT, unique, wait_for
from .kafka import Kafka, Topic
from .runner import Frazil
from .sql import PROMPT, Terminal

KAFKA_TOOLS = {
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-console-consumer.sh": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-consumer-groups.sh": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
}
FENCED = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
# A command goes on after a backslash or a pipe, and through a here-document.
COMMAND = re.compile(r"\$ ((?:.*[\\|]\n)*(?:.*<<'?EOF'?\n(?s:.*?)\nEOF|.*))\n((?:(?!\$ ).*\n)*)")
# On a terminal, the log has no times, and names only the levels of warnings and errors.
LEVELS = {"INFO": "", "WARN": "warning: ", "ERROR": "error: "}
LOG_PREFIX = re.compile(rf"^\d+-\d+-\S+Z ({'|'.join(LEVELS)}) +", re.MULTILINE)


@dataclass
class Fenced:
    words: list[str]
    text: str

    @property
    def file(self) -> str | None:
        return next((word.removeprefix("file=") for word in self.words if word.startswith("file=")), None)


def blocks(page: str, heading: str | None = None) -> list[Fenced]:
    """The blocks of a page, or of the part between one heading and the next."""
    text = (CHECKOUT / page).read_text()
    if heading:
        text = re.split(r"^##+ ", text.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]
    found = [Fenced(words.split(), body) for words, body in FENCED.findall(text)]
    assert found, f"{page} has no block under {heading}"
    return found


def _matches(shown: str, line: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, shown.split("..."))), line))


def _lines(text: str) -> list[str]:
    """Without empty lines, and with one space for several, since a column's width may depend on an address."""
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def _shows(shown: str, stdout: str, stderr: str) -> bool:
    wanted, printed = _lines(shown), _lines(stdout)
    logged = _lines(LOG_PREFIX.sub(lambda level: LEVELS[level[1]], stderr))
    data = [line for line in wanted if not any(_matches(line, other) for other in logged)]
    warnings = [line for line in logged if line.startswith("warning: ")]
    return (
        len(data) == len(printed)
        and all(map(_matches, data, printed))
        and all(any(_matches(line, warning) for line in wanted) for warning in warnings)
    )


class Reader:
    """Someone at a shell, whose broker is the lab's. `addresses` maps those of a page to the ones to use."""

    def __init__(self, frazil: Frazil, kafka: Kafka) -> None:
        self.frazil, self.kafka, self.folder = frazil, kafka, frazil.folder
        self.addresses = {"localhost:9092": kafka.address}
        self._shell: subprocess.Popen[str] | None = None
        self._terminal: Terminal | None = None
        self._tools = frazil.folder / "programs"
        programs = {"python": [sys.executable]}
        for name, main in KAFKA_TOOLS.items():
            java, *arguments = kafka_tool(main)
            programs[name] = [java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *arguments]  # it starts sooner
        for name, command in programs.items():
            frazil.write(f"programs/{name}", f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n').chmod(0o755)

    def own(self, name: str) -> str:
        """The lab is shared, so a page's topic, group or database gets a name of this test's own."""
        return self.addresses.setdefault(name, unique(name).replace("_", "_" if "_" in name else "-"))

    def topic(self, name: str, partitions: int = 1) -> Topic:
        """A page's topic, which does not exist yet."""
        return self.kafka.adopt(Topic(self.kafka, self.own(name), partitions, {}))

    def here(self, text: str) -> str:
        return _swapped(text, self.addresses)

    def follow(self, page: str, heading: str | None = None) -> None:
        found = blocks(page, heading)
        for block, after in zip(found, [*found[1:], None], strict=True):
            if block.file:
                (self.folder / block.file).write_text(self.here(block.text))
            elif block.words[0] == "console":
                self.transcript(block.text, "repeat" in block.words)
            elif block.words == ["sql", "shell"]:
                self._type(block.text, after.text if after and after.words == ["text"] else "")
            else:
                assert block.words == ["text"], f"nothing runs this block of {page}:\n{block.text}"

    def transcript(self, text: str, repeat: bool = False) -> None:
        assert text.startswith("$ "), text
        for command, shown in COMMAND.findall(text):
            self._run(command, shown, repeat)

    def _run(self, command: str, shown: str, repeat: bool) -> None:
        """A command that ends in `&` is given the time to show its output."""
        status, out, err = files = [self.frazil.folder / unique(name) for name in ("status", "stdout", "stderr")]
        fails = "error: " in shown

        def output(file: Path) -> str:
            return _swapped(file.read_text(), {ours: theirs for theirs, ours in self.addresses.items()})

        def is_as_shown() -> bool:
            return (int(status.read_text()) != 0) == fails and _shows(shown, output(out), output(err))

        def attempt() -> bool:
            status.write_text("")
            self._send(f"{{ {self.here(command)}\n}} </dev/null >'{out}' 2>'{err}'; echo $? >'{status}'\n")
            wait_for(status.read_text, f"the end of `{command}`", every=0.01)
            return is_as_shown()

        try:
            if not attempt():
                assert repeat or command.endswith("&"), "the page shows another output"
                wait_for(attempt if repeat else is_as_shown, "the output that the page shows", every=0.3)
        except AssertionError:
            print(f"$ {command}\n{shown}--- but its status, output and log are:", *map(output, files), sep="\n")
            raise

    def _send(self, text: str) -> None:
        if not self._shell:
            path = f"{self._tools}:{self.frazil.binary.parent}:{self.frazil.env['PATH']}"
            env = self.frazil.env | {"PATH": path}
            self._shell = subprocess.Popen(
                ["bash"], cwd=self.folder, env=env, stdin=subprocess.PIPE, text=True, start_new_session=True
            )
        assert self._shell.stdin
        self._shell.stdin.write(text)
        self._shell.stdin.flush()

    def _type(self, statements: str, shown: str) -> None:
        """A query whose output ends in `Query terminated` is stopped with Ctrl-C once its last row has come."""
        shell = self._terminal = self._terminal or Terminal(self.frazil)
        *earlier, last = [f"{statement.strip()};" for statement in self.here(statements).split(";\n")[:-1]]
        for statement in earlier:
            assert "[ERROR]" not in (screen := shell.run(statement)), screen
        shell.enter(last)
        screen = ""
        if "Query terminated" in shown:
            rows = [line for line in shown.splitlines() if line.startswith("|")]
            screen = "".join(shell.expect(f"{row}\r\n") for row in rows)
            shell.type("\x03")
        screen += shell.expect(PROMPT)
        seen = iter(_lines(screen.replace("^C", "")))
        assert all(any(_matches(line, other) for other in seen) for line in _lines(shown)), screen
        assert ("[ERROR]" in screen) == ("[ERROR]" in shown), screen

    def close(self) -> None:
        if self._terminal:
            self._terminal.__exit__()
        if self._shell:
            with suppress(ProcessLookupError):
                os.killpg(self._shell.pid, signal.SIGKILL)
            self._shell.communicate()


def _swapped(text: str, swaps: dict[str, str]) -> str:
    longest_first = sorted(swaps, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: swaps[found[0]], text)
