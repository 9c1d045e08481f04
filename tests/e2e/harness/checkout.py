"""A copy of the checkout's scripts and job files, which a test may change and install plugins into."""

import os
import shutil
from pathlib import Path

from . import CHECKOUT
from .runner import Argument, Frazil, Process

# A real build of fewer packages than the workspace's would compile every dependency again, with fewer features.
CARGO = """#!/bin/sh
echo "$*" >>"{calls}"
out="$CARGO_TARGET_DIR/$(if [ "$3" = dev ]; then echo debug; else echo "$3"; fi)"
mkdir -p "$out"
for word; do
    case $word in
    frazil) ln -sf "{runner}" "$out/frazil" ;;
    connector-* | transform-*) ln -sf "{plugins}/$word.so" "$out/lib$(echo "$word" | tr - _).so" ;;
    esac
done
"""


class Checkout:
    """Its `cargo` only notes each call, and delivers the binaries that the test session has."""

    def __init__(self, frazil: Frazil) -> None:
        self._frazil = frazil
        self.root = frazil.folder / "a checkout"
        self.plugins = self.root / "connectors"
        for folder in ("bin", "config"):
            shutil.copytree(CHECKOUT / folder, self.root / folder, ignore=shutil.ignore_patterns("plugin_config"))
        manifests = [*CHECKOUT.glob("crates/*/Cargo.toml"), *CHECKOUT.glob("plugins/*/Cargo.toml")]
        for file in [*manifests, *CHECKOUT.glob("Cargo.*"), CHECKOUT / "plugin_config"]:
            copy = self.root / file.relative_to(CHECKOUT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)

        self._calls = frazil.write("cargo-calls", "")
        cargo = frazil.write(
            "tools/cargo", CARGO.format(calls=self._calls, runner=frazil.binary, plugins=frazil.plugins)
        )
        cargo.chmod(0o755)
        unset = dict.fromkeys(["FRAZIL_PLUGIN_DIR", "FRAZIL_PROFILE", "CARGO_TARGET_DIR"], "")
        self.env = unset | {"PATH": f"{cargo.parent}:{os.environ['PATH']}", "SEATUNNEL_HOME": str(self.root)}

    def start(self, script: str, *arguments: Argument, env: dict[str, str] | None = None) -> Process:
        """Start a script of `bin`, from a folder outside the checkout."""
        return self._frazil.spawn([self.root / "bin" / script, *arguments], self.env | (env or {}))

    def shell(self, commands: str) -> Process:
        return self._frazil.spawn(["sh", "-ec", commands], self.env)

    def write(self, name: str, content: bytes) -> Path:
        (self.root / name).write_bytes(content)
        return self.root / name

    def installed(self) -> list[str]:
        return sorted(library.stem for library in self.plugins.glob("*.so"))

    def cargo_calls(self) -> list[str]:
        return self._calls.read_text().splitlines()
