"""The real `cargo install --git`, which compiles for minutes and so is not among the tests that run by default:

tests/run tests/e2e/check_cargo_install.py
"""

import os
import shutil
import subprocess
from pathlib import Path

from harness import CHECKOUT
from harness.checkout import commit_all
from harness.recipe import Newcomer
from harness.runner import BUILT

BUILD_SECONDS = 3600
# The clone has the checkout's content. Made to look older than the last build, it reuses that build.
CARGO = """#!/bin/sh
git ls-files -z | xargs -0 touch -d 2000-01-01 && exec "{real}" "$@"
"""


def test_cargo_install_and_one_plugins_install_run_the_demo_and_the_recipe(frazil, kafka, tmp_path):
    clone, prefix = tmp_path / "clone", tmp_path / "cargo"
    files = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=CHECKOUT, text=True)
    for name in filter(lambda name: (CHECKOUT / name).exists(), files.splitlines()):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, clone / name)
    commit_all(clone)

    newcomer = Newcomer(frazil)
    newcomer.env |= {"HOME": str(Path.home()), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    newcomer.env |= {name: value for name, value in os.environ.items() if name.startswith(("CARGO", "RUST"))}
    newcomer.env |= {"CARGO_TARGET_DIR": str(BUILT.parent), "FRAZIL_PROFILE": "dev"}
    install = ["cargo", "install", "--locked", "--git", clone.as_uri()]
    newcomer.start(*install, "--debug", "--root", prefix).wait(seconds=BUILD_SECONDS)

    cargo = frazil.write("tools/cargo", CARGO.format(real=shutil.which("cargo")))
    cargo.chmod(0o755)
    newcomer.env["PATH"] = f"{cargo.parent}:{os.environ['PATH']}"
    subprocess.check_call(["cargo", "build", "--workspace"], cwd=CHECKOUT)
    newcomer.use_what_cargo_installed(kafka, prefix / "bin/frazil", BUILD_SECONDS)
