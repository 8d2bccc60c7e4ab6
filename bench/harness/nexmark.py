"""The Nexmark queries q0 to q22, but for q6, which Flink cannot run."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

from .engines import BENCH, Machine, Measurement, MismatchError, flink, measure, median, print_header, print_row

NEXMARK = BENCH / "nexmark"
QUERIES = [f"q{number}" for number in range(23) if number != 6]
# Its windows are cut by the clock.
NOT_COMPARED = {"q12"}
# Every change passes through Flink's client to be compared, so the check is small.
MAX_CHECK_EVENTS = 120_000
# These events are larger than clicks, and Flink must keep them all in its heap for some queries.
CLICKS_PER_EVENT = 4
MINI_BATCH = [
    "table.exec.mini-batch.enabled=true",
    "table.exec.mini-batch.allow-latency=2s",
    "table.exec.mini-batch.size=50000",
    "table.optimizer.distinct-agg.split.enabled=true",
]


def data(machine: Machine, events: int, partitions: int) -> Path:
    def make(folder: Path) -> None:
        command: list[str | Path] = [sys.executable, NEXMARK / "make-data", folder, str(events), str(partitions)]
        subprocess.run(command, check=True, stdout=sys.stderr)

    return machine.folder(f"nexmark-{events}-in-{partitions}", make)


def script(query: str) -> str:
    return (NEXMARK / "tables.sql").read_text() + "\n" + (NEXMARK / "queries" / f"{query}.sql").read_text()


def count_differences(ours: Path, flinks: Path) -> tuple[int, int]:
    """How many rows the final tables of two files of changes do not have in common, and how many the second has."""
    tables: list[Counter[int]] = [Counter(), Counter()]
    for table, path in zip(tables, [ours, flinks], strict=True):
        with path.open() as lines:
            for line in lines:
                change = json.loads(line, parse_float=Decimal)
                # Only hashes are kept, since the memory of this process counts towards its children's peaks.
                table[hash(tuple(change["row"].values()))] += 1 if change["op"].startswith("+") else -1
    return (tables[0] - tables[1]).total() + (tables[1] - tables[0]).total(), tables[1].total()


def check_rows(machine: Machine, queries: list[str]) -> None:
    """Runs each query as a SELECT on both engines, over one partition so that Flink's timing cannot matter."""
    folder = data(machine, min(machine.check_events, MAX_CHECK_EVENTS), partitions=1)
    with tempfile.TemporaryDirectory(dir=machine.data) as scratch:
        cases = [Path(scratch, query) for query in queries if query not in NOT_COMPARED]
        for case in cases:
            case.mkdir()
            select = script(case.name).replace("INSERT INTO results", "")
            (case / "job.sql").write_text(select.replace("'path' = '", f"'path' = '{folder.resolve()}/"))
        if cases:
            measure([sys.executable, BENCH / "flink" / "sql", "--record", *cases], folder)
        for case in cases:
            if (case / "expected.error").exists():
                raise MismatchError(f"{case.name}: Flink failed with {(case / 'expected.error').read_text()}")
            with (case / "ours.jsonl").open("w") as ours:
                command: list[str | Path] = [machine.binary, "run", "job.sql", "--output", "jsonl"]
                subprocess.run(command, cwd=case, stdout=ours, stderr=subprocess.PIPE, text=True, check=True)
            differing, expected = count_differences(case / "ours.jsonl", case / "expected.jsonl")
            if differing or not expected:
                raise MismatchError(f"{case.name}: {differing} rows differ from Flink, which has {expected}")


def time_query(machine: Machine, query: str, folder: Path) -> tuple[Measurement, Measurement | None]:
    def cleaning_up(run: Measurement) -> Measurement:
        shutil.rmtree(folder / "written", ignore_errors=True)
        return run

    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job.sql")
        job.write_text(script(query))
        ours = median([cleaning_up(machine.floodmark_once(job, folder)) for _ in range(machine.runs + 1)][1:])
        return ours, cleaning_up(flink(job, folder, MINI_BATCH)) if machine.with_flink else None


def compare(machine: Machine) -> None:
    """The Nexmark queries on floodmark and Flink, over a quarter as many events as there are clicks."""
    queries = machine.chosen(QUERIES)
    if machine.with_flink:
        check_rows(machine, queries)
    folder = data(machine, machine.events // CLICKS_PER_EVENT, partitions=2)
    print_header("Query", "floodmark", "Flink", "Ratio", "Peak MB: floodmark", "Flink", "Flink's kept heap")
    ratios = []
    for query in queries:
        ours, theirs = time_query(machine, query, folder)
        cells = ["", "", f"{ours.peak_mb:.0f}", "", ""]
        if theirs:
            ratios.append(theirs.seconds / ours.seconds)
            cells = [f"{theirs.seconds:.1f} s", f"{ratios[-1]:.1f}", f"{ours.peak_mb:.0f}", f"{theirs.peak_mb:.0f}"]
            cells.append(f"{theirs.kept_mb:.0f}")
        print_row(query, f"{ours.seconds:.2f} s", *cells)
    if ratios:
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")
