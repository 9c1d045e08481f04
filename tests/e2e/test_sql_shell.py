"""`frazil sql` on a real terminal."""

import re
import stat
from contextlib import closing

import pytest

from harness.broker import Broker
from harness.sql import PROMPT, Terminal, cells, hadoop_catalog, kafka_table

DONE = "[INFO] Execute statement succeeded."


@pytest.fixture
def empty_broker(frazil):
    """A broker with Kafka's own defaults, which create a topic when it is first written."""
    with closing(Broker(frazil)) as broker:
        yield broker


def test_the_flink_exercise_as_typed(frazil, empty_broker):
    def topics():
        return sorted(empty_broker.admin.list_topics(timeout=60).topics)

    def appending(name, columns, format_name):
        return f"""CREATE TABLE {name} (
            {columns}
        ) WITH (
            'connector' = 'kafka',
            'topic' = 'append',
            'properties.bootstrap.servers' = '{empty_broker.address}',
            'format' = '{format_name}',
            'scan.startup.mode' = 'earliest-offset'
        );"""

    with Terminal(frazil) as shell:
        assert DONE in shell.run(appending("json_table", "`key` STRING,\n`value` STRING", "json"))
        assert topics() == []
        assert "2 rows written" in shell.run("INSERT INTO json_table VALUES ('foo','one'), ('foo', 'two');")
        assert topics() == ["append"]

        shown = shell.watch("SELECT * FROM json_table;", "two |\r\n")
        assert cells(shown) == [["key", "value"], ["foo", "one"], ["foo", "two"]]
        assert "Query terminated, received a total of 2 rows" in shown

        assert DONE in shell.run(appending("raw_table", "`data` STRING", "raw"))
        shown = shell.watch("SELECT * FROM raw_table;", 'two"} |\r\n')
        assert cells(shown) == [["data"], ['{"key":"foo","value":"one"}'], ['{"key":"foo","value":"two"}']]

        assert DONE in shell.run("SET 'sql-client.execution.result-mode' = 'tableau';")
        shown = shell.watch("SELECT * FROM json_table;", "two |\r\n")
        assert cells(shown) == [["op", "key", "value"], ["+I", "foo", "one"], ["+I", "foo", "two"]]
        assert f"+----+{'-' * 32}+{'-' * 32}+\n| op |" in shown

        assert DONE in shell.run(f"""CREATE TABLE updating_table (
            `key` STRING PRIMARY KEY NOT ENFORCED,
            `value` STRING
        ) WITH (
            'connector' = 'upsert-kafka',
            'topic' = 'update',
            'properties.bootstrap.servers' = '{empty_broker.address}',
            'key.format' = 'json',
            'value.format' = 'json'
        );""")
        shell.run("INSERT INTO updating_table VALUES ('foo','one'), ('foo', 'two');")
        shown = shell.watch("SELECT * FROM updating_table;", "two |\r\n")
        assert cells(shown)[1:] == [["+I", "foo", "one"], ["-U", "foo", "one"], ["+U", "foo", "two"]]

        assert DONE in shell.run("SET 'sql-client.execution.result-mode' = 'table';")
        shown = shell.watch("SELECT * FROM updating_table;", "two |\r\n")
        assert cells(shown.split("prints them all.")[-1]) == [["key", "value"], ["foo", "two"]]
        shell.leave()

    assert topics() == ["append", "update"]  # so no group offsets either
    assert [file.name for file in (frazil.folder / "state").iterdir()] == ["sql-history"]


def test_completion_ctrl_c_at_the_prompt_and_errors(frazil):
    with Terminal(frazil) as shell:
        shell.run("CREATE TABLE frozen_lakes (depth INT) WITH ('conn\t' = 'black\t');")
        assert ["depth", "INT", "TRUE", "", "", ""] in cells(shell.run("descr\t froz\t;"))
        assert "'connector' = 'blackhole'" in shell.run("SHOW CREATE TABLE frozen_lakes;")

        shell.type("DROP TABLE frozen_lakes\n\x03")
        shell.expect("\x1b[?2004l")
        shell.expect(PROMPT)
        assert "line 2, column 8: there is no table or view `frozen_lake`" in shell.run("SELECT 1\n  FROM frozen_lake;")
        assert cells(shell.run("SHOW TABLES;")) == [["table name"], ["frozen_lakes"]]
        shell.leave("\x04")


def test_history_is_private_and_holds_no_secret(frazil):
    with Terminal(frazil) as shell:
        shell.run("SHOW CATALOGS;")
        shell.run("CREATE TABLE t (a INT) WITH ('connector' = 'kafka', 'properties.sasl.password' = 'hunter22');")
        assert "swordfish" not in shell.run("CREATE TABLE u (a INT) WITH ('s3.secret-access-key' 'swordfish');")
        assert "'properties.sasl.password' = '***'" in shell.run("SHOW CREATE TABLE t;")
        shell.run("SHOW\nDATABASES;")
        shell.leave("\x04")
    history = frazil.folder / "state" / "sql-history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert not re.search("hunter22|swordfish", history.read_text())

    with Terminal(frazil) as shell:
        assert ["default_database"] in cells(shell.run("\x10"))  # Ctrl-P


def test_an_endless_insert_runs_beside_the_prompt_until_it_is_stopped(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce({"id": n} for n in range(3))
    init = frazil.write(
        "init.sql",
        kafka_table("events", "id BIGINT", topic)
        + hadoop_catalog(table.warehouse)
        + f"CREATE DATABASE ice.lake; CREATE TABLE ice.lake.{table.name} (id BIGINT);"
        + "SET 'execution.checkpointing.interval' = '100 ms'",
    )
    with Terminal(frazil, "-i", init) as shell:
        job = re.search("Job ID: ([0-9a-f]{32})", shell.run(f"INSERT INTO ice.lake.{table.name} SELECT * FROM events;"))
        shell.watch("SELECT * FROM events;", "2 |\r\n")
        while (listed := cells(shell.run("SHOW JOBS;"))[1])[4] != "3":
            assert listed[2] == "RUNNING"
        assert listed[:3] == [job[1], f"insert-into_ice.lake.{table.name}", "RUNNING"]
        assert "stopped" in shell.run(f"STOP JOB '{job[1]}';")
        assert cells(shell.run("SHOW JOBS;"))[1][2] == "CANCELED"
        shell.leave()
    assert table.column() == [0, 1, 2]
