"""Which libraries the runner opens, and what it says of those that it cannot use."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import CHECKOUT
from harness.records import ID, ids, made_up
from harness.runner import CONSOLE, STREAMING, built_library


def mapped_libraries(process):
    return set(re.findall(r"/\S+\.so\S*", Path(f"/proc/{process.child.pid}/maps").read_text()))


def test_only_the_libraries_that_a_job_names_are_opened(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(ids(1))
    for sink, plugin in [(CONSOLE, "connector-console"), (table.sink(), "connector-iceberg")]:
        job = frazil.start(frazil.job(topic.source(ID), sink, STREAMING))
        job.wait_for(lambda job=job: job.rows or table.count())
        opened = {Path(path).stem for path in mapped_libraries(job) if path.startswith(str(frazil.plugins))}
        assert opened == {"connector-kafka", plugin}


def test_the_runner_holds_no_connector(frazil):
    symbols = subprocess.check_output(["nm", "--defined-only", "-j", frazil.binary], text=True)
    assert "frazil_core" in symbols and not re.search(r"^rd_kafka_|^_ZN(7iceberg|7parquet)", symbols, re.MULTILINE)


def test_a_missing_plugin_names_the_line_and_the_command(frazil, plugin_folder):
    frazil("plugins", "remove", "connector-console")
    log = frazil.start(frazil.job(made_up(1), CONSOLE), env={"FRAZIL_HOME": str(CHECKOUT)}).wait(1).stderr

    assert "add the line `connector-console` to plugin_config" in log and "sh bin/install-plugin.sh" in log


def test_a_misspelt_connector_gets_a_suggestion(frazil):
    assert "did you mean `Console`" in frazil.fails(frazil.job(made_up(1), {"plugin_name": "Consle"}))


def another_library():
    return next(Path(path) for path in re.findall(r"/\S+/libm\.so\S*", Path("/proc/self/maps").read_text()))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda: b"#!/bin/sh\n" * 100, "is not a Frazil plugin"),
        (lambda: b"", "is not a Frazil plugin"),
        (lambda: another_library().read_bytes(), "is not a Frazil plugin"),
        (lambda: built_library("fixture-faults").read_bytes()[:100_000], "is not a Frazil plugin"),
        (lambda: built_library("fixture-other-abi").read_bytes(), "plugin ABI 99.0.0, but this Frazil has ABI 1.x"),
    ],
    ids=["text", "empty", "another library", "cut short", "another major"],
)
def test_an_unusable_file_is_an_error_and_spoils_no_other_plugin(frazil, plugin_folder, content, complaint):
    (plugin_folder / "stray.so").write_bytes(content())
    assert complaint in frazil("plugins", "install", plugin_folder / "stray.so", status=1).stderr
    listing = frazil("plugins", "list")
    assert complaint in listing.stderr and "Console sink" in listing.stdout
    assert len(frazil.read(made_up(1))) == 1

    (plugin_folder / "stray.so").replace(plugin_folder / "connector-console.so")
    log = frazil.fails(frazil.job(made_up(1), CONSOLE))
    assert "connector-console.so" in log and complaint in log


@pytest.mark.parametrize("call", ["new", "describe", "write", "commit"])
def test_a_plugins_panic_is_an_error(frazil, faulty, call):
    log = frazil.fails(frazil.job(made_up(1), faulty | {"in": call}))

    assert f"the plugin panicked: as told, in {call}" in log.splitlines()[-2]


def test_a_panic_while_a_plugin_cleans_up_is_no_crash(frazil, faulty):
    job = frazil.start(frazil.job(made_up(1), faulty | {"in": "drop"})).wait(None)

    assert job.child.returncode in (0, 1) and "as told, in drop" in job.stderr


def test_an_installation_finds_the_plugins_beside_it(frazil):
    without_variable = [shutil.which("env"), "-u", "FRAZIL_PLUGIN_DIR", frazil.binary]

    assert "Kafka source" in frazil.spawn([*without_variable, "plugins", "list"]).wait().stdout


def test_describe_shows_options_by_plugin_or_connector(frazil):
    text = frazil("plugins", "describe", "console").stdout

    assert "log.print.data  (true or false; default true)" in text
    assert text == frazil("plugins", "describe", "connector-console").stdout
    assert "did you mean `Kafka`" in frazil("plugins", "describe", "kafak", status=1).stderr


def test_the_reference_is_up_to_date(frazil):
    names = ["env", *(plugin.name for plugin in (CHECKOUT / "plugins").iterdir())]
    declared = {name: frazil("plugins", "describe", "--markdown", name).stdout for name in names}
    written = {page.stem: page.read_text() for page in CHECKOUT.glob("docs/reference/*.md")}

    stale = sorted(name for name in declared | written if declared.get(name) != written.get(name))
    assert not stale, "run bin/update-reference.sh"
