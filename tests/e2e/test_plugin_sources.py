"""`frazil plugins install`: each kind of source, and what a failure leaves behind."""

import fcntl
import functools
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.checkout import commit_all
from harness.records import ID, ids, made_up
from harness.runner import CONSOLE, STREAMING, built_library

FAULTS = ["fixture-faults.json", "fixture-faults.so"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The bytes of a small plugin."""
    copy = tmp_path_factory.mktemp("library") / "stripped.so"
    subprocess.check_call(["strip", "-o", copy, built_library("fixture-faults")])
    return copy.read_bytes()


@pytest.fixture
def folder(frazil, tmp_path):
    """An empty plugin folder."""
    frazil.env["FRAZIL_PLUGIN_DIR"] = str(tmp_path / "installed")
    (tmp_path / "installed").mkdir()
    yield tmp_path / "installed"
    shutil.rmtree(tmp_path / "installed")


@pytest.fixture
def site(tmp_path):
    """The `host:port` of a web server for the test's folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{web.server_port}"
        web.shutdown()


def archive(files, links=None):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o4700
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def names(folder):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("where", ["", "http://{site}/", "file://{folder}/"])
def test_a_prebuilt_plugin_is_installed_only_with_its_checksum(frazil, folder, library, site, tmp_path, where, packed):
    content = archive({"a/README": b"", "a/._x.so": b"", "a/lib/x.so": library}) if packed else library
    (tmp_path / "download").write_bytes(content)
    source, checksum = where.format(site=site, folder=tmp_path) + "download", hashlib.sha256(content).hexdigest()

    log = frazil("plugins", "install", source, "--sha256", "0" * 64, status=1).stderr
    assert f"its SHA-256 is {checksum}, not 000" in log and names(folder) == []
    frazil("plugins", "install", source, "--sha256", checksum.upper())
    assert names(folder) == FAULTS and (folder / FAULTS[1]).read_bytes() == library
    assert (folder / FAULTS[1]).stat().st_mode & 0o7777 == 0o755
    assert "Faulty sink" in frazil("plugins", "list").stdout


def test_a_failed_download_names_the_cause_and_no_token(frazil, folder, site, refusing_host):
    for host, cause in [(site, "404"), (refusing_host, "refused")]:
        url = f"http://t0ken@{host}/x.so?signature=t0ken"
        log = frazil("plugins", "install", url, "--sha256", "0" * 64, status=1).stderr
        assert f"http://{host}/x.so: the download failed" in log and cause in log and "t0ken" not in log
    assert "--sha256" in frazil("plugins", "install", f"http://{site}/x.so", status=1).stderr


def test_no_name_or_link_in_an_archive_reaches_the_disk(frazil, folder, library, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    files = {"../../outside/x.so": library, f"{outside}/absolute": b"1", "link/through": b"2"}
    (tmp_path / "a.tar.gz").write_bytes(archive(files, {"link": str(outside), "y.so": str(tmp_path / "a.tar.gz")}))
    frazil("plugins", "install", "a.tar.gz")

    assert names(folder) == FAULTS and names(outside) == []


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda library: archive({"x.so": library})[:-4], "cannot unpack it"),
        (lambda library: archive({"README": b""}), "holds no .so file"),
        (lambda library: archive({f"{n}.so": b"" for n in range(101)}), "over 100 libraries"),
        (lambda library: archive({"x.so": library}), "another source also provides fixture-faults"),
        (lambda library: b"PK\x03\x04" * 100, "or a .tar.gz"),
    ],
    ids=["cut short", "no library", "too many", "twice", "zip"],
)
def test_one_bad_line_installs_and_prunes_nothing(frazil, folder, library, tmp_path, content, complaint):
    (tmp_path / "good one.so").write_bytes(library)
    (tmp_path / "bad").write_bytes(content(library))
    (folder / "unlisted.so").write_bytes(b"")
    listed = frazil.write("lists/plugin_config", "../good one.so\n../bad\n")
    log = frazil("plugins", "install", "--list", listed, "--prune", status=1).stderr

    assert "plugin_config:2: " in log and complaint in log
    assert names(folder) == ["unlisted.so"]


def test_a_crate_and_a_git_revision_are_built_and_listed_like_any_other(frazil, checkout, tmp_path):
    frazil.write("local/Cargo.toml", 'name = "connector-assert"')
    commits = []
    for plugin in ["connector-fake", "connector-console"]:
        frazil.write("repository/crate/Cargo.toml", f'name = "{plugin}"')
        commits.append(commit_all(tmp_path / "repository"))
    subprocess.check_call(["git", "-C", tmp_path / "repository", "tag", "v1", commits[0]])
    url = (tmp_path / "repository").as_uri()

    def install(*arguments, status=0):
        command = [frazil.binary, "plugins", "install", *arguments]
        return frazil.spawn(command, checkout.env | {"FRAZIL_PLUGIN_DIR": str(checkout.plugins)}).wait(status).stderr

    for rev, plugin in [("v1", "fake"), ("main", "console"), (commits[0][:9], "fake"), ("HEAD", "console")]:
        assert f"connector-{plugin} " in install(url, "--rev", rev, "--path", "crate")
    assert "no commit, tag or branch `v2`" in install(url, "--rev", "v2", status=1)
    assert "path=FOLDER" in install(url, "--rev", "v1", status=1)
    assert "`git fetch` failed" in install(f"{url}-gone", "--rev", "v1", status=1)

    checkout.write("config/plugin_config", f"../../local\n{url} rev=v1 path=crate".encode())
    checkout.start("install-plugin.sh", "--prune").wait()
    assert checkout.installed() == ["connector-assert", "connector-fake"]
    assert checkout.cargo_calls()[-2:] == ["build --profile release --lib"] * 2
    assert (tmp_path / "local/target").exists()


def test_two_plugins_cannot_provide_one_connector(frazil, folder, library, tmp_path):
    (tmp_path / "x.so").write_bytes(library)
    frazil("plugins", "install", "x.so")
    (folder / "old.json").write_text((folder / FAULTS[0]).read_text().replace("fixture-faults", "old"))
    (folder / "old.so").write_bytes(b"")
    assert "both provide" in frazil("plugins", "install", "x.so", status=1).stderr


def test_an_installer_waits_for_another_and_clears_away_what_a_killed_one_left(frazil, folder, library, tmp_path):
    (tmp_path / "x.so").write_bytes(library)
    frazil.write("installed/.installing/fixture-faults.so", "half")
    held = os.open(folder, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    waiting = frazil.spawn([frazil.binary, "plugins", "install", "x.so"])
    waiting.wait_for_log("Waiting for another installer")
    assert frazil("plugins", "list").stdout == ""

    os.close(held)
    waiting.wait()
    assert names(folder) == FAULTS


def test_jobs_run_and_start_while_their_plugin_is_replaced_again_and_again(frazil, kafka, plugin_folder, tmp_path):
    subprocess.check_call(["strip", "-o", tmp_path / "0.so", frazil.plugins / "connector-console.so"])
    (tmp_path / "1.so").write_bytes((tmp_path / "0.so").read_bytes() + b"another build")
    frazil("plugins", "install", "0.so")
    topic = kafka.topic()
    running = frazil.start(frazil.job(topic.source(ID), CONSOLE, STREAMING))
    running.wait_for_log("starts")

    installers = frazil.spawn(["sh", "-ec", 'for n in 1 0 1 0 1 0; do "$0" plugins install $n.so; done', frazil.binary])
    while installers.child.poll() is None:
        assert len(frazil.read(made_up(1))) == 1
    assert installers.wait().stderr.count("Installed connector-console") == 6

    frazil("plugins", "remove", "connector-console")
    topic.produce(ids(1))
    running.wait_for(lambda: running.rows)
    running.stop()
