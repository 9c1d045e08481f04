"""What the server refuses, and what it keeps to itself."""

import re
import stat

import pytest

from harness import wait_for
from harness.gateway import make_certificate
from harness.server import connection

TOKEN = "a-token-of-this-test"
PASSWORD = "correct-horse-battery"


def test_every_route_needs_the_token_over_tls(frazil, server):
    document = server.get("/openapi.json")
    schemas = set(re.findall(r"#/components/schemas/([\w.]+)", str(document)))
    assert schemas <= set(document["components"]["schemas"])
    routes = [(method, re.sub(r"{\w+}", "x", path)) for path, item in document["paths"].items() for method in item]
    assert len(routes) > 20

    server.process.stop()
    certificate = make_certificate(frazil.folder)
    frazil.env |= {"FRAZIL_TOKEN": TOKEN, "SSL_CERT_FILE": str(certificate)}
    server.start("--tls-certificate", certificate, "--tls-key", certificate.with_suffix(".key"))
    assert server.url.startswith("https://")
    for method, path in [*routes, ("get", "/"), ("get", "/main.js"), ("get", "/openapi.json"), ("get", "/other")]:
        for headers in ({}, {"Authorization": f"Bearer {TOKEN[:-1]}x"}):
            assert server.request(method, path, headers=headers, verify=certificate).status_code == 401, path
    assert server.request("GET", "/", auth=("anyone", TOKEN), verify=certificate).ok
    frazil("connection", "list")
    assert "FRAZIL_TOKEN" in frazil("connection", "list", env={"FRAZIL_TOKEN": ""}, status=1).stderr


def test_a_public_address_without_a_token_and_a_shared_folder_are_refused(frazil, server):
    assert "needs a token" in frazil("server", "--listen=0.0.0.0:0", "--data-dir=other", status=1).stderr
    assert "another server" in frazil("server", "--listen=127.0.0.1:0", "--data-dir", server.folder, status=1).stderr


def test_foreign_names_and_sites_and_large_requests_are_refused(server):
    for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert server.request("GET", "/api/v1/resources", headers=headers).status_code == 403
    assert server.request("GET", "/api/v1/resources", headers={"Origin": server.url}).ok
    assert server.request("POST", "/submit-job", data=" " * ((4 << 20) + 1)).status_code == 413
    assert "takes 1 to" in server.request("GET", "/api/v1/resources/stream/x/preview?count=10001").text
    assert "one query" in server.request("POST", "/api/v1/sql", json={"sql": "DROP TABLE t"}).text


def test_a_secret_is_never_shown(frazil, server, refusing_host):
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "me"}
    properties = {"bootstrap.servers": refusing_host, "topic": "t", "value.format": "raw"} | login
    inline = server.apply(connection("in", "source", "kafka", properties | {"sasl.password": PASSWORD}), status=1)
    assert "name or id of a secret" in inline.stderr
    registry = properties | {"properties.basic.auth.user.info": f"me:{PASSWORD}"}
    assert "name or id of a secret" in server.apply(connection("in", "source", "kafka", registry), status=1).stderr

    frazil("secret", "create", "--name", "login", stdin=PASSWORD + "\n")
    server.apply(connection("in", "source", "kafka", properties | {"sasl.password": "login"}))
    worker = wait_for(lambda: [it for it in server.workers() if "worker" in it.cmdline()])[0]
    shown = [inline.stderr, frazil("query").stdout, frazil("secret", "get", "login").stdout, server.process.stderr]
    assert PASSWORD not in str([shown, worker.cmdline(), worker.environ()])
    assert "is used by connection in" in frazil("secret", "delete", "login", status=1).stderr
    assert {stat.S_IMODE(file.stat().st_mode) for file in server.folder.glob("frazil.*")} == {0o600}


@pytest.mark.parametrize(
    ("option", "refusal"),
    [
        ('include "other.conf"', "include"),
        ("consumer.group = ${FRAZIL_STATE_DIR}", "FRAZIL_STATE_DIR"),
        ('kafka.config { plugin.library.paths = "missing.so" }', "would reach the server's"),
        ('kafka.config { sasl.password = "env:FRAZIL_STATE_DIR" }', "would reach the server's"),
        ('kafka.config_file = "other.conf"', "would reach the server's"),
    ],
)
def test_a_submitted_job_cannot_reach_into_the_server(frazil, server, refusing_host, option, refusal):
    frazil.write("other.conf", "")
    job = f'env {{}}\nsource {{ Kafka {{ topic = t, bootstrap.servers = "{refusing_host}"\n{option}\n}} }}\n'
    reply = server.request("POST", "/submit-job?format=hocon", data=job + "sink { Console {} }")
    assert reply.status_code == 400 and refusal in reply.json()["message"]
    assert frazil.env["FRAZIL_STATE_DIR"] not in reply.text
