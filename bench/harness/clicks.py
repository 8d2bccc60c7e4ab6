"""The suites over the click stream."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .engines import (
    BENCH,
    Machine,
    Measurement,
    MismatchError,
    duckdb,
    flink,
    measure,
    print_header,
    print_row,
)

CLICKS = BENCH / "clicks"
JOBS = ["tumble", "tumble-csv", "hop", "session", "top-pages", "interval-join"]


def data(machine: Machine, events: int) -> Path:
    def make(folder: Path) -> None:
        subprocess.run([sys.executable, CLICKS / "make-data", folder, str(events)], check=True, stdout=sys.stderr)

    return machine.folder(f"clicks-{events}", make)


def script(job: str) -> Path:
    return CLICKS / "jobs" / f"{job}.sql"


def duckdb_sql(name: str) -> str:
    return (CLICKS / "duckdb" / f"{name}.sql").read_text()


def check_rows(machine: Machine, job: str) -> None:
    """Has floodmark and Flink write their rows to files, and compares each with DuckDB's."""
    folder = data(machine, machine.check_events)
    engines: dict[str, Callable[[Path, Path], Measurement]] = {"floodmark": machine.floodmark_once}
    if machine.with_flink:
        engines["Flink"] = flink
    for engine, run in engines.items():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            rows = f"{Path(scratch).name}/rows"
            run(writing_to(rows, job, Path(scratch)), folder)
            compare_rows(job, engine, folder, rows)


def writing_to(rows: str, job: str, scratch: Path) -> Path:
    """The job with a folder of CSV files for its sink."""
    sink = f"'filesystem', 'path' = '{rows}', 'format' = 'csv'"
    (scratch / "job.sql").write_text(script(job).read_text().replace("'blackhole'", sink))
    return scratch / "job.sql"


def compare_rows(job: str, engine: str, folder: Path, rows: str) -> None:
    command = [sys.executable, str(BENCH / "harness" / "rows.py"), duckdb_sql("tables"), duckdb_sql(job), rows]
    differing, expected = map(int, measure(command, folder)[1].split())
    if differing or not expected:
        raise MismatchError(f"{job}: {differing} rows differ between {engine} and DuckDB, which has {expected}")


def compare(machine: Machine) -> None:
    """Six jobs on floodmark, Flink and DuckDB."""
    folder = data(machine, machine.events)
    print_header("Job", "floodmark", "Flink", "Ratio", "DuckDB", "Ratio", "Peak MB: floodmark", "Flink", "DuckDB")
    for job in machine.chosen(JOBS):
        check_rows(machine, job)
        ours = machine.floodmark(script(job), folder)
        batch = duckdb(duckdb_sql("tables"), duckdb_sql(job), folder)
        if ours.rows != batch.rows:
            raise MismatchError(f"{job}: floodmark wrote {ours.rows} rows, and DuckDB has {batch.rows}")
        others = [flink(script(job), folder) if machine.with_flink else None, batch]
        times = [
            [f"{other.seconds:.1f} s", f"{other.seconds / ours.seconds:.1f}"] if other else ["", ""] for other in others
        ]
        peaks = [f"{run.peak_mb:.0f}" if run else "" for run in [ours, *others]]
        print_row(f"`{job}`", f"{ours.seconds:.2f} s", *times[0], *times[1], *peaks)


def scaling(machine: Machine) -> None:
    """One worker against two, a tenth of the input against all of it, and a script of ten rows."""
    folder, tenth = data(machine, machine.events), data(machine, machine.events // 10)
    print_header("Job", "1 worker", "2 workers", "Ratio", "Peak MB: a tenth of the input", "All of it")
    for job in machine.chosen(JOBS):
        one, two = machine.in_turns(*((script(job), folder, ["--workers", workers]) for workers in "12"))
        small = machine.floodmark(script(job), tenth, ["--workers", "2"])
        times = [f"{one.seconds:.2f} s", f"{two.seconds:.2f} s", f"{one.seconds / two.seconds:.2f}"]
        print_row(f"`{job}`", *times, f"{small.peak_mb:.0f}", f"{two.peak_mb:.0f}")
    print(f"\n`tumble` over ten rows: {machine.floodmark(script('tumble'), data(machine, 10)).seconds * 1000:.0f} ms")
