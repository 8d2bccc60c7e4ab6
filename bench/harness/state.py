"""The suites for state that is larger than memory, and for what its checkpoints cost."""

import json
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from . import nexmark
from .engines import Machine, Measurement, flink, print_header, print_row

MB = 1 << 20
STATE_PER_BUDGET = 10
# RocksDB does not start with less.
LEAST_BUDGET_MB = 16
FIRST_TIME_MS = 1_767_225_600_000
ORDERS = """
CREATE TABLE orders (id BIGINT, customer BIGINT, amount BIGINT, item STRING, ms BIGINT)
WITH ('connector' = 'filesystem', 'path' = 'orders', 'format' = 'json');
"""
JOBS = {
    "GROUP BY": f"""{ORDERS}
CREATE TABLE results (customer BIGINT, orders BIGINT, total BIGINT, latest BIGINT) WITH ('connector' = 'blackhole');
INSERT INTO results SELECT customer, COUNT(*), SUM(amount), MAX(ms) FROM orders GROUP BY customer;""",
    "Join": f"""{ORDERS}
CREATE TABLE payments (id BIGINT, amount BIGINT, card STRING, ms BIGINT)
WITH ('connector' = 'filesystem', 'path' = 'payments', 'format' = 'json');
CREATE TABLE results (id BIGINT, item STRING, card STRING, owed BIGINT) WITH ('connector' = 'blackhole');
INSERT INTO results SELECT o.id, o.item, p.card, o.amount - p.amount FROM orders o JOIN payments p ON o.id = p.id;""",
}
NEXMARK_QUERIES = ["q4", "q7", "q9", "q18", "q19", "q20"]
MAX_RATIO, FLINK_START_SECONDS = 12, 20

# Each key has about 500 bytes of state.
KEYS = """
CREATE TABLE events (id BIGINT, v STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '9000000000',
  'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{keys}', 'fields.v.length' = '{width}');
CREATE TABLE later (id BIGINT, v STRING) WITH ('connector' = 'filesystem', 'path' = 'later', 'format' = 'csv',
  'source.monitor-interval' = '100 ms');
SELECT id, n FROM (
  SELECT id, COUNT(*) AS n, MAX(v) AS v FROM (SELECT * FROM events UNION ALL SELECT * FROM later) GROUP BY id
) WHERE n > 1 AND v <> '';"""
UPDATES = """
CREATE TABLE updates (id BIGINT, v STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '50000',
  'fields.id.min' = '1', 'fields.id.max' = '{keys}', 'fields.v.length' = '8');"""
UPDATE_SECONDS = 35


def data(machine: Machine) -> Path:
    """Half as many orders as there are clicks, of as many customers at random, and a payment for each in any order."""
    rows = machine.events // 2

    def make(folder: Path) -> None:
        bits = random.Random(1).getrandbits
        for table in ["orders", "payments"]:
            (folder / table).mkdir()
        for part in range(2):
            ids = range(part, rows, 2)
            with (folder / "orders" / f"{part}.json").open("w") as file:
                file.writelines(
                    f'{{"id":{id},"customer":{bits(48) % rows},"amount":{bits(14)},"item":"{bits(96):024x}",'
                    f'"ms":{FIRST_TIME_MS + id}}}\n'
                    for id in ids
                )
            with (folder / "payments" / f"{part}.json").open("w") as file:
                file.writelines(
                    f'{{"id":{id * 6_700_417 % rows},"amount":{bits(14)},"card":"{bits(64):016x}",'
                    f'"ms":{FIRST_TIME_MS + id}}}\n'
                    for id in ids
                )

    return machine.folder(f"orders-{rows}", make)


def state_mb(run: Measurement) -> float:
    return float(sum(operator["state_bytes"] for operator in run.summary["operators"])) / MB


def spilling(machine: Machine) -> None:
    """Jobs whose state is ten times their budget: beside the same in memory, and beside Flink on RocksDB."""
    print_header(
        "Job", "State MB", "Budget MB", "In memory", "Spilling", "Factor", "Peak MB", "Flink on RocksDB", "Ratio"
    )
    for name in machine.chosen([*JOBS, *NEXMARK_QUERIES]):
        if name in JOBS:
            text, folder = JOBS[name], data(machine)
        else:
            events = machine.events // nexmark.CLICKS_PER_EVENT
            text, folder = nexmark.script(name, nexmark.FILES), nexmark.data(machine, events, nexmark.RATE, 2)
        with tempfile.TemporaryDirectory() as scratch:
            job = Path(scratch, "job.sql")
            job.write_text(text)
            whole_mb = state_mb(machine.floodmark_once(job, folder))
            budget_mb = max(round(whole_mb / STATE_PER_BUDGET), LEAST_BUDGET_MB)
            flags = [f"--set=floodmark.state.max-memory={budget_mb}mb"]
            plain, spilled = machine.in_turns((job, folder, []), (job, folder, flags))
            theirs = ["", ""]
            if machine.with_flink:
                limit_seconds = FLINK_START_SECONDS + int(MAX_RATIO * spilled.seconds)
                rocksdb = ["state.backend.type=rocksdb", f"taskmanager.memory.managed.size={budget_mb}m"]
                theirs = [f"over {limit_seconds} s", f"over {MAX_RATIO}"]
                with suppress(TimeoutError):
                    seconds = flink(job, folder, nexmark.MINI_BATCH + rocksdb, limit_seconds).seconds
                    theirs = [f"{seconds:.1f} s", f"{seconds / spilled.seconds:.1f}"]
        ours = [f"{plain.seconds:.2f} s", f"{spilled.seconds:.2f} s", f"{spilled.seconds / plain.seconds:.1f}"]
        print_row(name, f"{whole_mb:.0f}", str(budget_mb), *ours, f"{spilled.peak_mb:.0f}", *theirs)


def checkpoints(machine: Machine) -> None:
    """A GROUP BY of half as many keys as there are clicks: its pauses, its restart, and a checkpoint of few changes."""
    keys = machine.events // 2
    with tempfile.TemporaryDirectory(dir=machine.data) as scratch:
        folder = Path(scratch)
        job, summary = folder / "job.sql", folder / "summary.json"
        job.write_text(KEYS.format(keys=keys, width=480))
        (folder / "later").mkdir()
        flags = ["--checkpoints=state", "--output=jsonl", "--set=floodmark.state.max-memory=8gb"]

        def run_until(results: int, name: str, ids: range) -> tuple[float, list[dict[str, int]]]:
            """The seconds to its first result, and its checkpoints."""
            (folder / "later" / name).write_text("".join(f"{id},a\n" for id in ids))
            command: list[str | Path] = [machine.binary, "run", job, f"--summary={summary}", *flags]
            start, times = time.perf_counter(), []
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                for _ in zip(range(results), process.stdout or [], strict=False):
                    times.append(time.perf_counter() - start)
                process.terminate()
                process.communicate()
            return times[0], json.loads(summary.read_text())["checkpoints"]

        # The last ids of the sequence come last, so their results show that all keys are there.
        _, loading = run_until(8, "first.csv", range(keys - 7, keys + 1))
        changed = range(1, keys - 8, 1000)
        first_result_seconds, restarted = run_until(len(changed), "second.csv", changed)

        with_updates = job.read_text().replace("FROM later)", "FROM later UNION ALL SELECT * FROM updates)")
        job.write_text(UPDATES.format(keys=keys) + with_updates)
        updating: list[str | Path] = [
            "timeout",
            str(UPDATE_SECONDS),
            machine.binary,
            "run",
            job,
            f"--summary={summary}",
        ]
        subprocess.run(
            [*updating, *flags], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False
        )
        steady = json.loads(summary.read_text())["checkpoints"]
    size, written = restarted[-1]["size_bytes"], sum(checkpoint["written_bytes"] for checkpoint in restarted)
    print_header(
        "State MB",
        "Longest pause: at 50,000 changes a second",
        "While loading at full speed",
        "From a restart to the first result",
        "Written for 0.1% of the keys",
    )
    # No rows wait for the last checkpoint of a run.
    pauses = [f"{max(checkpoint['pause_ms'] for checkpoint in run[:-1])} ms" for run in (steady, loading)]
    print_row(f"{size / MB:.0f}", *pauses, f"{first_result_seconds:.2f} s", f"{100 * written / size:.2f}%")
