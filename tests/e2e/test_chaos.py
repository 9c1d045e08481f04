"""Every fault at once, on real services."""

import itertools
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa

from harness import wait_for
from harness.broker import SINGLE_NODE, Broker
from harness.members import SHARED, SHORT_SESSION, await_shares
from harness.records import findings
from labkit.services import REST

KEYS, ROUNDS, UPSERTS_A_ROUND, PARTITIONS = 20_000, 8, 125_000, 6
REGIONS = [b"eu", b"us"]
FIELDS = {"id": "bigint", "version": "bigint", "region": "string"}
# However slow a commit is, the other members get a gap for theirs.
TAKING_TURNS = {"min-pause": 2000}


class Chaos:
    def __init__(self, frazil, broker, table, front):
        self.frazil, self.table, self.front = frazil, table, front
        self.topic, self.producer = broker.topic(PARTITIONS), broker.producer(queue_buffering_max_messages=0)
        self.chance, self.sent, self.model = random.Random(7), 0, {}
        self.members, self.signals, self.commits, self.dropped = {}, {}, itertools.count(1), 0
        front.rule = self.unreliably

    def job(self, name):
        sink = self.table.sink({"uri": self.front.address, "header.X-Member": name}, upsert="id")
        sink["iceberg.table.partition-keys"] = "region"
        return self.frazil.job(self.topic.source(FIELDS) | SHORT_SESSION, sink, SHARED | TAKING_TURNS)

    def start(self, *names):
        self.members |= {name: self.frazil.start(self.job(name)) for name in names}

    def await_shares(self, names):
        await_shares([self.members[name] for name in names], [PARTITIONS // len(names)] * len(names))

    def unreliably(self, request):
        """Every fourth commit loses its reply. So does one whose sender is killed; a frozen sender's is lost whole."""
        if not request.is_commit:
            return self.front.forward(request)
        name = request.headers["x-member"]
        if b'"operation":"replace"' not in request.body and (how := self.signals.get(name)):
            self.members[name].child.send_signal(how)
            if how == signal.SIGKILL:
                self.front.forward(request)
            self.signals.pop(name, None)
            return None
        reply = self.front.forward(request)
        if reply.status == 200 and next(self.commits) % 4 == 0:
            self.dropped += 1
            return None
        return reply

    def upsert(self):
        """A key's region changes too, which moves its row to another partition."""
        for version in range(self.sent, self.sent + UPSERTS_A_ROUND):
            key, region = self.chance.randrange(KEYS), self.chance.choice(REGIONS)
            self.model[key] = version, region
            value = b'{"id":%d,"version":%d,"region":"%b"}' % (key, version, region)
            self.producer.produce(self.topic.name, value, partition=key % PARTITIONS)
        self.sent += UPSERTS_A_ROUND
        assert self.producer.flush(120) == 0

    def upsert_and_signal(self, name, how):
        """The signal comes while the member waits for the answer to a commit."""
        self.signals[name] = how
        self.upsert()
        wait_for(lambda: not self.signals, f"{name} to commit")

    def await_landing(self, names):
        def landed():
            assert all(self.members[name].child.poll() is None for name in names)
            [job] = json.loads(self.table.pyiceberg().properties["frazil.positions.0.main"])["jobs"]
            return sum(offset for log in job["logs"] for offset in log["offsets"].values()) == self.sent

        wait_for(landed, "the members to catch up", every=0.3)

    def compact_and_expire(self):
        def call(procedure, arguments):
            name = f"{self.table.namespace}.{self.table.name}"
            return self.table.spark_sql(f"CALL {{catalog}}.system.{procedure}(table => '{name}', {arguments})").first()

        assert call("rewrite_data_files", "options => map('rewrite-all', 'true')")["rewritten_data_files_count"] > 0
        call("expire_snapshots", "older_than => TIMESTAMP '2999-01-01', retain_last => 1")

    def expected(self):
        keys = sorted(self.model)
        versions, regions = zip(*map(self.model.get, keys), strict=True)
        return pa.table({"id": keys, "version": versions, "region": [region.decode() for region in regions]})


def test_a_million_upserts_survive_every_fault_at_once(frazil, table_in, gateway):
    table = table_in("rest")
    with closing(Broker(frazil, SINGLE_NODE)) as broker, ThreadPoolExecutor(1) as spark:
        chaos = Chaos(frazil, broker, table, gateway(REST))
        chaos.start("killed", "frozen", "steady")
        chaos.await_shares(["killed", "frozen", "steady"])
        chaos.upsert()
        chaos.await_landing(["killed", "frozen", "steady"])

        maintained = spark.submit(chaos.compact_and_expire)
        chaos.upsert_and_signal("killed", signal.SIGKILL)
        chaos.start("new")
        everyone = ["frozen", "steady", "new"]
        chaos.upsert()
        chaos.await_shares(everyone)

        chaos.upsert_and_signal("frozen", signal.SIGSTOP)
        chaos.await_shares(["steady", "new"])
        chaos.await_landing(["steady", "new"])
        frozen = chaos.members["frozen"]
        before_waking = frozen.stderr
        maintained.result()
        # By the time that it wakes, all that the frozen member knew of the table is gone.
        spark.submit(chaos.compact_and_expire).result()
        chaos.upsert()
        frozen.child.send_signal(signal.SIGCONT)
        frozen.wait_for(lambda: "resuming from the stored positions" in frozen.stderr.removeprefix(before_waking))
        chaos.await_shares(everyone)

        maintained = spark.submit(chaos.compact_and_expire)
        chaos.upsert()
        broker.restart()
        chaos.upsert()
        chaos.upsert()
        chaos.await_landing(everyone)
        maintained.result()
        chaos.await_shares(everyone)
        for name in everyone:
            chaos.members[name].stop()

        assert chaos.sent == ROUNDS * UPSERTS_A_ROUND == 1_000_000 and chaos.dropped
        found = table.pyiceberg().scan().to_arrow().sort_by("id")
        assert found.to_pydict() == chaos.expected().to_pydict()

        audit = chaos.job("auditor")
        report = frazil("audit", "-c", audit).stdout
        assert ": matches" in report and len(findings(report)) == PARTITIONS
        lost, twice = (min(key for key in chaos.model if key % PARTITIONS == partition) for partition in (0, 1))
        table.spark_sql(f"DELETE FROM {{table}} WHERE id = {lost}")
        table.spark_sql(f"INSERT INTO {{table}} SELECT * FROM {{table}} WHERE id = {twice}")
        report = frazil("audit", "-c", audit, status=1).stdout
        faults = {partition: counts[1:] for partition, counts in findings(report).items() if any(counts[1:])}
        assert faults == {0: [1, 0, 0, 0], 1: [0, 1, 0, 0]}
