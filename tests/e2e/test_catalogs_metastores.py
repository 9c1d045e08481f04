"""What is particular to Glue and to the Hive metastore."""

import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import boto3
import pytest
from hive_metastore.ttypes import LockComponent, LockLevel, LockRequest, LockType, ShowLocksRequest, UnlockRequest

from harness.catalogs import IMPATIENT
from harness.gateway import Reply
from harness.records import ID, ids
from harness.runner import STREAMING
from labkit import ACCESS_KEY, SECRET_KEY
from labkit.services import BUCKET, GLUE, S3

WIDER = ID | {"tags": "map<string, array<decimal(9, 2)>>", "place": {"city": "string"}}
WIDER_TYPES = [("id", "bigint"), ("tags", "map<string,array<decimal(9,2)>>"), ("place", "struct<city:string>")]
EVOLVING = {"iceberg.table.schema-evolution-enabled": True}


@pytest.fixture
def topic(kafka):
    filled = kafka.topic()
    filled.produce(ids(3))
    return filled


def test_glue_keeps_its_columns_current_and_its_other_fields(frazil, table_in, topic):
    table, glue = table_in("glue"), boto3.client("glue", endpoint_url=GLUE)
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    found = glue.get_table(DatabaseName=table.namespace, Name=table.name)["Table"]
    edited = {name: found[name] for name in ("Name", "TableType", "Parameters", "StorageDescriptor")}
    edited["Parameters"]["team"], edited["StorageDescriptor"]["Columns"][0]["Comment"] = "sales", "the key"
    glue.update_table(DatabaseName=table.namespace, TableInput=edited | {"Description": "theirs"})

    topic.produce(ids(3, 4))
    frazil.run(frazil.job(topic.source(WIDER), table.sink() | EVOLVING))
    found = glue.get_table(DatabaseName=table.namespace, Name=table.name)["Table"]
    columns = found["StorageDescriptor"]["Columns"]
    assert [(column["Name"], column["Type"]) for column in columns] == WIDER_TYPES
    assert (found["Description"], found["Parameters"]["team"], columns[0]["Comment"]) == ("theirs", "sales", "the key")
    assert found["StorageDescriptor"]["Location"] == f"s3://{BUCKET}/glue/{table.namespace}.db/events"


def test_glue_commits_are_guarded_by_the_version(frazil, kafka, table_in, topic, gateway):
    table, front, glue = table_in("glue"), gateway(GLUE), boto3.client("glue", endpoint_url=GLUE)
    other, refusals = kafka.topic(), []
    other.produce(ids(3, 6))
    rivals = [frazil.job(other.source(ID), table.sink())]

    def rule(request):
        if request.headers["x-amz-target"] == "AWSGlue.UpdateTable":
            while rivals:
                frazil.run(rivals.pop())
            current = glue.get_table(DatabaseName=table.namespace, Name=table.name)["Table"]["VersionId"]
            if json.loads(request.body)["VersionId"] != current:
                refusals.append(request)
                return Reply.of({"__type": "com.amazonaws#ConcurrentModificationException"}, 400)
        return front.forward(request)

    front.rule = rule
    frazil.run(frazil.job(topic.source(ID), table.sink({"glue.endpoint": front.address})))
    assert table.ids() == list(range(6)) and len(refusals) == 1
    current = glue.get_table(DatabaseName=table.namespace, Name=table.name)["Table"]["Parameters"]["metadata_location"]
    bucket, prefix = current.split("://")[1].rpartition("/")[0].split("/", 1)
    files = boto3.client("s3", endpoint_url=S3).list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]
    versions = [file["Key"].rpartition("/")[2][:5] for file in files if file["Key"].endswith(".metadata.json")]
    assert len(versions) == len(set(versions)), "the version that lost stays behind"


def test_an_assumed_role_is_renewed_and_covers_glue_and_s3(frazil, table_in, topic, gateway):
    table, sts, glue, store = table_in("glue"), gateway(S3), gateway(GLUE), gateway(S3)
    role, secrets = "arn:aws:iam::123456789012:role/lake", {}

    def assume(request):
        form = parse_qs(request.body.decode())
        if not request.is_signed("sts", SECRET_KEY) or (form["RoleArn"], form["ExternalId"]) != ([role], ["ours"]):
            return Reply(403, b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")
        text = sts.forward(request).body.decode()
        key, secret = (re.findall(f"<{tag}>(.*?)<", text)[0] for tag in ("AccessKeyId", "SecretAccessKey"))
        secrets[key], soon = secret, (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
        return Reply(200, re.sub("<Expiration>.*?<", f"<Expiration>{soon}<", text).encode())

    sts.rule = assume
    glue.rule = lambda sent: glue.forward(sent) if sent.is_signed("glue", secrets[sent.access_key]) else Reply(403)
    frazil.env |= {f"AWS_ENDPOINT_URL_{name}": at.address for name, at in [("STS", sts), ("GLUE", glue), ("S3", store)]}
    del table.properties["glue.endpoint"], table.properties["s3.endpoint"]
    table.properties |= {"client.assume-role.arn": role, "client.assume-role.external-id": "ours"}
    job, sent = frazil.start(frazil.job(topic.source(ID), table.sink(), STREAMING)), 3
    while any(len({request.access_key for request in server.requests}) < 2 for server in (glue, store)):
        topic.produce(ids(sent, sent := sent + 1))
        job.wait_for(lambda: topic.group_offsets() == {0: sent})  # noqa: B023
    job.stop()
    assert table.ids() == list(range(sent))
    assert ACCESS_KEY not in {request.access_key for request in glue.requests + store.requests}
    assert "AccessDenied" in table.check(frazil, {"client.assume-role.external-id": "theirs"}).stderr


@pytest.fixture
def hive(frazil, table_in, topic):
    """A table with three rows, and the metastore's own client. Three more rows wait in the topic."""
    table = table_in("hive")
    frazil.run(frazil.job(topic.source(ID), table.sink()))
    topic.produce(ids(3, 6))
    with table.catalog()._client as client:
        yield table, client


def lock(table, client, agent):
    component = LockComponent(LockType.EXCLUSIVE, LockLevel.TABLE, table.namespace, table.name)
    return client.lock(LockRequest([component], user="other", hostname="here", agentInfo=agent)).lockid


def locks(table, client):
    return [held.lockid for held in client.show_locks(ShowLocksRequest(table.namespace, table.name)).locks]


def test_hive_keeps_its_columns_current_and_its_other_fields(frazil, hive, topic):
    table, client = hive
    edited = client.get_table(table.namespace, table.name)
    edited.parameters["team"], edited.retention, edited.sd.parameters = "sales", 7, {"own": "setting"}
    client.alter_table(table.namespace, table.name, edited)
    frazil.run(frazil.job(topic.source(WIDER), table.sink() | EVOLVING))
    found = client.get_table(table.namespace, table.name)
    assert [(column.name, column.type) for column in found.sd.cols] == WIDER_TYPES
    assert (found.parameters["team"], found.retention, found.sd.parameters) == ("sales", 7, {"own": "setting"})
    assert (found.tableType, found.parameters["numRows"], locks(table, client)) == ("EXTERNAL_TABLE", "6", [])

    del found.parameters["table_type"]
    client.alter_table(table.namespace, table.name, found)
    assert "is not an Iceberg table" in table.check(frazil, {}).stderr


def test_a_commit_waits_for_the_lock_of_another_writer(frazil, hive, topic):
    table, client = hive
    held = lock(table, client, "Iceberg-spark")
    hurried = table.sink() | {"hadoop.config": {"iceberg.hive.lock-timeout-ms": 100}}
    assert "holds the metastore's lock" in frazil.fails(frazil.job(topic.source(ID), hurried, IMPATIENT))
    assert locks(table, client) == [held]

    job = frazil.start(frazil.job(topic.source(ID), table.sink()))
    job.wait_for(lambda: len(locks(table, client)) == 2)
    assert table.ids() == list(range(3))
    client.unlock(UnlockRequest(held))
    job.wait()
    assert table.ids() == list(range(6)) and locks(table, client) == []


def test_the_lock_of_a_killed_job_is_released(frazil, hive, topic):
    table, client = hive
    lock(table, client, "Frazil-killed")
    frazil.run(frazil.job(topic.source(ID), table.sink() | {"hadoop.config": {"hive.txn.timeout": "1s"}}))
    assert table.ids() == list(range(6)) and locks(table, client) == []


def test_lock_free_commits_and_a_second_address(frazil, kafka, hive, refusing_host):
    table, client = hive
    held = lock(table, client, "Iceberg-spark")
    sink = table.sink({"uri": f"thrift://{refusing_host}, {table.properties['uri']}"})
    sink["hadoop.config"] = {"iceberg.engine.hive.lock-enabled": False}
    topics = [kafka.topic() for _ in range(4)]
    for number, topic in enumerate(topics, start=1):
        topic.produce(ids(number * 3, number * 3 + 3))
    for job in [frazil.start(frazil.job(topic.source(ID), sink)) for topic in topics]:
        job.wait()
    client.unlock(UnlockRequest(held))
    assert table.ids() == list(range(15))
