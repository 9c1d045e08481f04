"""The shipped Kafka-to-Iceberg job, run by an installation that is not the test session's own."""

import os
import shutil
from collections.abc import Sequence
from decimal import Decimal

from . import CHECKOUT
from .kafka import Kafka
from .runner import Argument, Frazil, Process
from .tables import Table

RECIPE = CHECKOUT / "config/kafka-to-iceberg.conf"


class Newcomer:
    """Someone with an empty folder, and none of Frazil's variables."""

    def __init__(self, frazil: Frazil) -> None:
        self._frazil = frazil
        self.folder = frazil.folder / "empty"
        self.folder.mkdir()
        self.env = {"HOME": str(self.folder), "PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true"}

    def with_only(self, *programs: str) -> "Newcomer":
        tools = self._frazil.folder / "only these"
        tools.mkdir()
        for program in programs:
            (tools / program).symlink_to(shutil.which(program) or program)
        self.env["PATH"] = str(tools)
        return self

    def start(self, *command: Argument) -> Process:
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return self._frazil.spawn(["env", "-i", "-C", self.folder, *variables, *command])

    def run_the_recipe(self, kafka: Kafka, command: Sequence[Argument]) -> None:
        """`command` names the job file. Require the second version of an order to replace the first."""
        topic, table = kafka.topic(), Table(self.folder / "warehouse", "orders", "lakehouse")
        orders = [(1001, 9.99), (1002, 29.99), (1001, 19.99)]
        topic.produce(
            {"id": id, "customer_id": 2001, "total_amount": amount, "event_date": "2026-06-12"} for id, amount in orders
        )
        places = f'brokers={kafka.address},topic={topic.name},warehouse="{table.warehouse}"'
        job = self.start(*command, "-i", places)
        job.wait_for(lambda: table.count() == 2)
        assert "WARN" not in job.stop().stderr
        assert table.column("total_amount") == [Decimal("19.99"), Decimal("29.99")]

    def use_what_cargo_installed(self, kafka: Kafka, runner: Argument, seconds: float = 120) -> None:
        assert "run `frazil plugins install connector-kafka`" in self.start(runner, "demo").wait(1).stderr
        log = self.start(runner, "plugins", "install").wait(seconds=seconds).stderr
        assert log.count("Installed ") == len(list(CHECKOUT.glob("plugins/*/Cargo.toml"))), log

        demo = self.start(runner, "demo").wait()
        assert "shipped" in demo.stdout and "frazil init" in demo.stderr
        assert os.listdir(self.folder) == []
        shutil.copy(RECIPE, self.folder)
        self.run_the_recipe(kafka, [runner, "run", "-c", RECIPE.name])
