"""The REST catalog: Iceberg's own server, behind a gateway that adds what that server lacks."""

import base64
import itertools
import json
import re
import time
import uuid
from urllib.parse import parse_qs, urlsplit

import boto3
import pyarrow
import pytest
import requests

from harness.catalogs import IMPATIENT
from harness.gateway import Reply
from harness.records import ID, ids
from harness.runner import CONSOLE, STREAMING
from labkit import SECRET_KEY
from labkit.services import BUCKET, REST, S3


@pytest.fixture
def table(table_in):
    return table_in("rest")


@pytest.fixture
def front(table, gateway):
    server = gateway(REST)
    table.properties["uri"] = server.address
    return server


@pytest.fixture
def topic(kafka):
    filled = kafka.topic()
    filled.produce(ids(100))
    return filled


def holds_rows(request):
    """A job's first commit holds only its positions."""
    return request.is_commit and b'"added-records"' in request.body and b'"added-records":"0"' not in request.body


def test_tls_needs_the_private_authority(frazil, table, topic, gateway, tmp_path):
    table.properties["uri"] = gateway(REST, tls=True).address
    assert "certificate is not trusted" in frazil.fails(frazil.job(topic.source(ID), table.sink()))
    frazil.run(frazil.job(topic.source(ID), table.sink({"ssl.cabundle": str(tmp_path / "gateway.pem")})))
    assert table.ids() == list(range(100))


@pytest.mark.parametrize(
    ("properties", "header"),
    [
        ({"token": "a-long-lived-token"}, "Bearer a-long-lived-token"),
        ({"header.Authorization": "Own scheme-and-secret"}, "Own scheme-and-secret"),
        (
            {"rest.auth.type": "basic", "rest.auth.basic.username": "me", "rest.auth.basic.password": "open-sesame"},
            f"Basic {base64.b64encode(b'me:open-sesame').decode()}",
        ),
    ],
)
def test_a_fixed_credential_is_sent_and_never_shown(frazil, table, topic, front, properties, header):
    frazil.run(frazil.job(topic.source(ID), table.sink(properties)))
    assert {request.headers["authorization"] for request in front.requests} == {header}
    front.rule = lambda request: Reply.error(401, f"{request.headers['authorization']} is not known")
    log = table.check(frazil, properties).stderr
    assert "401 Unauthorized" in log and header.split()[1] not in log


@pytest.mark.parametrize("stated_life", [1, None])
def test_oauth_tokens_are_renewed(frazil, table, topic, front, stated_life):
    expiries, refused = {}, []
    wanted = {"grant_type": "client_credentials", "client_id": "me", "client_secret": "s:e&c+ret", "scope": "all"}

    def rule(request):
        assert request.headers["x-realm"] == "ours"
        if request.path == "/v1/oauth/tokens":
            form = {name: value for name, [value] in parse_qs(request.body.decode()).items()}
            if form != wanted:
                return Reply.of({"error": "invalid_client", "error_description": str(form)}, 401)
            expiries[token := uuid.uuid4().hex] = None
            return Reply.of({"access_token": token, "token_type": "bearer", "expires_in": stated_life})
        # A token's life counts from its first use, however late that comes.
        token = request.headers["authorization"].removeprefix("Bearer ")
        expiries[token] = expiries[token] or time.monotonic() + (600 if stated_life else 1)
        if time.monotonic() > expiries[token]:
            refused.append(request)
            return Reply.error(419, "expired")
        return front.forward(request)

    front.rule = rule
    table.properties |= {"credential": "me:s:e&c+ret", "scope": "all", "header.X-Realm": "ours"}
    job, sent = frazil.start(frazil.job(topic.source(ID), table.sink(), STREAMING)), 100
    while len(expiries) < 3:
        topic.produce(ids(sent, sent := sent + 1))
        job.wait_for(lambda: topic.group_offsets() == {0: sent})  # noqa: B023
    job.stop()
    assert table.ids() == list(range(sent))
    assert bool(refused) == (stated_life is None) and "WARN" not in job.stderr

    log = table.check(frazil, {"credential": "me:a-wrong-one"}).stderr
    assert "invalid_client" in log and "a-wrong-one" not in log


def test_signatures_prefix_and_nested_namespaces(frazil, table, topic, front):
    prefix, warehouse = "/v1/arn%3Aaws%2Fbucket/", "arn:aws/bucket one"

    def rule(request):
        if not request.is_signed("s3tables", SECRET_KEY):
            return Reply.of({"message": "the signature does not match"}, 403)
        if request.path.startswith("/v1/config"):
            assert parse_qs(urlsplit(request.path).query) == {"warehouse": [warehouse]}
            return Reply.of({"defaults": {"s3.endpoint": S3}, "overrides": {"prefix": prefix[4:-1]}})
        assert request.path.startswith(prefix)
        request.path = request.path.replace(prefix, "/v1/")
        return front.forward(request)

    front.rule, table.namespace, table.name = rule, f"{table.namespace}.inner", "café_events"
    table.properties |= {"rest.sigv4-enabled": "true", "rest.signing-name": "s3tables", "warehouse": warehouse}
    frazil.run(frazil.job(topic.source(ID), table.sink({"prefix": "overridden"})))
    assert table.ids() == list(range(100))
    log = table.check(frazil, {"rest.access-key-id": "other", "rest.secret-access-key": "a-wrong-one"}).stderr
    assert "the signature does not match" in log


def test_every_page_of_a_listing_is_read(frazil, table, front):
    pages = {"": ("first", "a b/c"), "a b/c": ("second", "z"), "z": ("eventz", None)}

    def rule(request):
        query = parse_qs(urlsplit(request.path).query, keep_blank_values=True)
        if "pageToken" not in query:
            return front.forward(request)
        assert query["pageSize"] == ["1"]
        name, token = pages[query["pageToken"][0]]
        return Reply.of({"identifiers": [{"namespace": [table.namespace], "name": name}], "next-page-token": token})

    front.rule = rule
    assert "did you mean `eventz`?" in table.check(frazil, {"rest-page-size": "1"}).stderr


def test_vended_credentials_are_used_and_renewed(frazil, table, topic, front, gateway):
    store, sts = gateway(S3), boto3.client("sts", endpoint_url=S3)

    def vend(request):
        reply = front.forward(request)
        if request.method != "GET" or reply.status != 200 or "/tables/" not in request.path:
            return reply
        keys = sts.assume_role(RoleArn="arn:minio:iam:::role/lake", RoleSessionName="test")["Credentials"]
        config = {
            "s3.access-key-id": keys["AccessKeyId"],
            "s3.secret-access-key": keys["SecretAccessKey"],
            "s3.session-token": keys["SessionToken"],
            "s3.session-token-expires-at-ms": str(int(time.time() * 1000) + 2000),
        }
        wider = {"prefix": f"s3://{BUCKET}", "config": {"s3.access-key-id": "wide", "s3.secret-access-key": "wrong"}}
        credentials = [wider, {"prefix": reply.json()["metadata"]["location"], "config": config}]
        return Reply.of(reply.json() | {"config": {"s3.endpoint": store.address}, "storage-credentials": credentials})

    front.rule = vend
    table.properties |= {"s3.access-key-id": "nobody", "s3.secret-access-key": "a-wrong-one"}
    job, sent = frazil.start(frazil.job(topic.source(ID), table.sink(), STREAMING)), 100
    while len({request.access_key for request in store.requests}) < 3:
        topic.produce(ids(sent, sent := sent + 1))
        job.wait_for(lambda: topic.group_offsets() == {0: sent})  # noqa: B023
    job.stop()
    assert table.ids() == list(range(sent)) and "WARN" not in job.stderr
    assert len(frazil.read(table.source())) == sent


def test_three_conflicts_lose_nothing(frazil, table, topic, front):
    count = itertools.count()
    front.rule = lambda sent: Reply.error(409, "busy") if holds_rows(sent) and next(count) < 3 else front.forward(sent)
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    assert table.ids() == list(range(100)) and next(count) == 4


def test_endless_conflicts_fail_the_job_and_advance_no_offset(frazil, table, topic, front):
    front.rule = lambda sent: Reply.error(409, "always busy") if holds_rows(sent) else front.forward(sent)
    assert "always busy" in frazil.fails(frazil.job(topic.source(ID), table.sink(), IMPATIENT))
    assert table.ids() == [] and topic.group_offsets().get(0, 0) == 0
    front.rule = front.forward
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    assert table.ids() == list(range(100))


@pytest.mark.parametrize(
    "answer", [Reply(504, b"<html>timeout</html>"), None, Reply(200, b"<html>"), Reply.error(409, "")]
)
def test_a_commit_whose_answer_is_lost_lands_once(frazil, table, topic, front, answer):
    def rule(request):
        reply = front.forward(request)
        if not holds_rows(request):
            return reply
        table.pyiceberg().append(pyarrow.table({"id": [-1]}))
        return answer

    front.rule = rule
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    assert table.ids() == list(range(-1, 100))
    assert sum(map(holds_rows, front.requests)) == 1


def test_a_commit_that_lands_after_its_retry_has_begun_lands_once(frazil, table, topic, front):
    delayed = []

    def rule(request):
        if holds_rows(request) and not delayed:
            delayed.append(request)
            return Reply(504)
        if holds_rows(request):
            assert front.forward(delayed[0]).status == 200
        return front.forward(request)

    front.rule = rule
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    assert table.ids() == list(range(100))


def test_an_upsert_after_a_failed_commit_wins(frazil, kafka, table, front):
    topic, failing = kafka.topic(), True
    front.rule = lambda sent: Reply.error(503, "down") if failing and holds_rows(sent) else front.forward(sent)
    topic.produce([{"id": 7, "name": "a"}])
    job = frazil.start(frazil.job(topic.source(ID | {"name": "string"}), table.sink(upsert="id"), STREAMING))
    job.wait_for(lambda: any(map(holds_rows, front.requests)))
    topic.produce([{"id": 7, "name": "b"}])
    failing = False
    job.wait_for(lambda: topic.group_offsets() == {0: 2})
    job.stop()
    assert table.rows() == [{"id": 7, "name": "b"}]


def test_an_unchanged_table_is_not_sent_again(frazil, table, topic, front):
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    unchanged = []

    def rule(request):
        if request.headers.get("if-none-match") == '"one"':
            unchanged.append(request)
            return Reply(304)
        reply = front.forward(request)
        return Reply(reply.status, reply.body, reply.headers | {"etag": '"one"'})

    front.rule = rule
    polling = {"stream_scan_strategy": "TABLE_SCAN_THEN_INCREMENTAL", "increment.scan-interval": 100}
    job = frazil.start(frazil.job(table.source() | polling, CONSOLE, STREAMING))
    job.wait_for(lambda: len(unchanged) > 2 and len(job.rows) == 100)
    job.stop()


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(404), "`uri`, which ends before `/v1`"),
        (Reply(200, b"<html>"), "not that of an Iceberg REST catalog"),
        (Reply(302, headers={"location": "/login?state=1"}), "it redirects to /login;"),
        (Reply(400, json.dumps({"error": {"message": "name a warehouse"}}).encode()), "name a warehouse"),
    ],
)
def test_a_wrong_address_is_explained(frazil, table, front, reply, said):
    front.rule = lambda _: reply
    assert said in table.check(frazil, {}).stderr


def test_a_commit_outlives_the_expiry_of_the_version_that_it_read(frazil, table, topic, front):
    job = frazil.start(
        frazil.job(topic.source(ID), table.sink() | {"iceberg.table.maintenance-enabled": False}, STREAMING)
    )
    job.wait_for(lambda: topic.group_offsets() == {0: 100})
    expired = []

    def rule(request):
        reply = front.forward(request)
        if request.method == "GET" and "/tables/" in request.path and not expired:
            expired.append(table.pyiceberg().current_snapshot())
            table.pyiceberg().append(pyarrow.table({"id": [-1]}))
            table.pyiceberg().maintenance.expire_snapshots().by_id(expired[0].snapshot_id).commit()
            table.pyiceberg().io.delete(expired[0].manifest_list)
        return reply

    front.rule = rule
    topic.produce(ids(100, 200))
    job.wait_for(lambda: topic.group_offsets() == {0: 200})
    job.stop()
    assert expired and table.ids() == list(range(-1, 200))


def test_a_catalog_outage_is_shown_and_outlasted(frazil, table, topic, front):
    job = frazil.start(frazil.job(topic.source(ID), table.sink(), STREAMING), "--metrics-listen=127.0.0.1:0")
    url = job.wait_for(lambda: re.findall(r"(http://\S+)/metrics", job.stderr))[0]
    job.wait_for(lambda: topic.group_offsets() == {0: 100})
    with requests.Session() as session:
        session.trust_env = False
        front.rule = lambda _: Reply.error(503, "down")
        topic.produce(ids(100, 200))
        job.wait_for(lambda: session.get(f"{url}/healthz").status_code == 503)
        front.rule = front.forward
        job.wait_for(lambda: topic.group_offsets() == {0: 200} and session.get(f"{url}/healthz").ok)
        found = dict(re.findall(r"^frazil_(\w+)\{.*} (\S+)$", session.get(f"{url}/metrics").text, re.MULTILINE))
    job.stop()
    for name in ("read_bytes_total", "commit_seconds_total", "last_commit_age_seconds", "memory_bytes"):
        assert float(found[name]) > 0, name
    assert "lag_records" in found and table.ids() == list(range(200))


def test_a_job_that_restarts_but_cannot_commit_is_not_healthy(frazil, table, topic, front):
    front.rule = lambda request: Reply.error(503, "down") if holds_rows(request) else front.forward(request)
    eager = STREAMING | {"checkpoint.interval": 2000, "checkpoint.timeout": 500, "job.retry.interval.seconds": 0}
    job = frazil.start(frazil.job(topic.source(ID), table.sink(), eager), "--metrics-listen=127.0.0.1:0")
    url = job.wait_for(lambda: re.findall(r"(http://\S+)/metrics", job.stderr))[0]
    job.wait_for(lambda: job.stderr.count("resumes") >= 2)
    with requests.Session() as session:
        session.trust_env = False
        time.sleep(0.3)
        assert session.get(f"{url}/healthz").status_code == 503
        front.rule = front.forward
        job.wait_for(lambda: topic.group_offsets() == {0: 100} and session.get(f"{url}/healthz").ok)
    job.stop()
