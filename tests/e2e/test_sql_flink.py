"""The same statements, run by Flink and by Frazil, give topics that either reads alike."""

from harness.sql import BOUNDED, CHANGES, cells, kafka_table, query
from labkit import readers

COLUMNS = """id INT NOT NULL, name STRING, big BIGINT, ok BOOLEAN, ratio DOUBLE, price DECIMAL(8, 2), born DATE,
    seen TIMESTAMP(3), tags ARRAY<STRING>, place ROW<city STRING, zip INT>"""
NULLS = ", ".join(
    f"CAST(NULL AS {kind})" for kind in ("BIGINT", "BOOLEAN", "DOUBLE", "DECIMAL(8, 2)", "DATE", "TIMESTAMP(3)")
)
ROWS = f"""VALUES
    (1, 'é, "ice"', 9007199254740993, TRUE, 0.25, 100.00, DATE '2026-01-31', TIMESTAMP '2026-01-31 12:00:01.250',
        ARRAY['a', 'b'], ROW('Oslo', 150)),
    (2, '', {NULLS}, ARRAY['c'], ROW('Nuuk', 3900))"""
EXPECTED = [
    [1, 'é, "ice"', 9007199254740993, True, 0.25, 100, "2026-01-31", "2026-01-31T12:00:01.250"],
    [2, "", *[None] * 6],
]
KEYED = "id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED"
CASES = {name: (COLUMNS, {"format": name}, ROWS) for name in ("json", "avro", "debezium-json")} | {
    # With no such literal, Flink cannot read the NULL numbers that it has written.
    "csv": (COLUMNS, {"format": "csv", "csv.null-literal": "n/a"}, ROWS),
    "raw": ("line STRING", {"format": "raw"}, "VALUES ('é'), ('two')"),
    "upsert": (KEYED, {"connector": "upsert-kafka"}, "VALUES (1, 'a'), (2, 'b'), (1, 'c')"),
}
UPSERTS = [["+I", 1, "a"], ["+I", 2, "b"], ["-U", 1, "a"], ["+U", 1, "c"]]


def test_topics_cross_both_ways(frazil, kafka):
    def declare(writer):
        return "".join(
            kafka_table(f"`{writer}_{name}`", columns, kafka.topic(), options | BOUNDED)
            for name, (columns, options, _) in CASES.items()
        )

    def insert(writer):
        return "".join(f"INSERT INTO `{writer}_{name}` {rows};\n" for name, (*_, rows) in CASES.items())

    tables = declare("flink") + declare("frazil")
    query(frazil, tables + insert("frazil"))
    selects = "".join(f"SELECT * FROM `{writer}_{name}`;\n" for writer in ("flink", "frazil") for name in CASES)
    inserts = "EXECUTE STATEMENT SET BEGIN " + insert("flink").replace(";\n", "; ") + "END;\n"
    flink = frazil.spawn(readers.flink_sql_command(frazil.write("flink.sql", tables + inserts + selects)))
    shown = [row for row in cells(flink.wait(seconds=600).stdout) if row[0] in ("+I", "-U", "+U", "-D")]
    assert len(shown) == 2 * 14 and shown[:14] == shown[14:]

    for name in CASES:
        theirs, ours = (query(frazil, f"{tables} {CHANGES} SELECT * FROM `{by}_{name}`") for by in ("flink", "frazil"))
        assert theirs == ours, name
        found = [[*row.values()] for row in theirs]
        if name in ("raw", "upsert"):
            assert found == {"raw": [["é"], ["two"]], "upsert": UPSERTS}[name]
        else:
            assert [row[-10:-2] for row in found] == EXPECTED, name
            assert found[0][-2:] == [["a", "b"], {"city": "Oslo", "zip": 150}], name
