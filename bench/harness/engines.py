"""Runs one job on one engine, in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent.parent
TIMED_OUT = 124
# Only the query is timed, as Flink's time leaves out the JVM's start.
DUCKDB = """
import sys, time, duckdb
db = duckdb.connect()
db.sql("SET enable_progress_bar = false;" + sys.argv[1])
start = time.perf_counter()
rows = db.sql(f"SELECT count(*), max(COLUMNS(*)) FROM ({sys.argv[2]})").fetchall()[0][0]
print(time.perf_counter() - start, rows)
"""


class MismatchError(Exception):
    """Two engines gave different rows."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float
    rows: int | None = None
    # For Flink, the peak of the heap that outlived a collection.
    kept_mb: float | None = None
    # The engine's own processor time.
    cpu_seconds: float = 0
    # For floodmark, what `--summary` has written.
    summary: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Machine:
    """What the command line has chosen."""

    binary: Path
    data: Path
    events: int
    check_events: int
    runs: int
    jobs: list[str]
    with_flink: bool

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.jobs or name in self.jobs]

    def folder(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder of input, which `make` fills the first time."""
        folder = self.data / name
        if not folder.is_dir():
            self.data.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.data) as scratch:
                Path(scratch, name).mkdir()
                make(Path(scratch, name))
                Path(scratch, name).rename(folder)
        return folder

    def floodmark_once(self, job: Path, folder: Path, flags: Sequence[str | Path] = ()) -> Measurement:
        """The whole process, from its start to its exit."""
        with tempfile.NamedTemporaryFile("r") as summary:
            run, _ = measure([self.binary, "run", job, "--summary", summary.name, *flags], folder)
            totals = json.loads(Path(summary.name).read_text())
            return replace(run, rows=totals["written"], summary=totals)

    def floodmark(self, job: Path, folder: Path, flags: Sequence[str | Path] = ()) -> Measurement:
        """The median of several runs, after one that brings the input into the page cache."""
        return self.in_turns((job, folder, flags))[0]

    def in_turns(self, *ways: tuple[Path, Path, Sequence[str | Path]]) -> list[Measurement]:
        """The same for several ways, in turns, so that a drift in the machine's speed falls on all alike."""
        rounds = [[self.floodmark_once(*way) for way in ways] for _ in range(self.runs + 1)]
        return [median(runs) for runs in zip(*rounds[1:], strict=True)]


def median(runs: Sequence[Measurement]) -> Measurement:
    """The median time, with the highest peak."""
    return Measurement(
        statistics.median(run.seconds for run in runs),
        max(run.peak_mb for run in runs),
        runs[0].rows,
        cpu_seconds=statistics.median(run.cpu_seconds for run in runs),
        summary=runs[0].summary,
    )


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked", "--bin", "floodmark"], cwd=BENCH.parent, check=True)
    return Path(os.environ.get("CARGO_TARGET_DIR", BENCH.parent / "target"), "release", "floodmark")


def measure(command: Sequence[str | Path], folder: Path) -> tuple[Measurement, str]:
    """What a command takes, and its output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command, stderr=errors.read()[-4000:])
        return Measurement(seconds, usage.ru_maxrss / 1024, cpu_seconds=usage.ru_utime + usage.ru_stime), output.read()


def flink(job: Path, folder: Path, settings: Sequence[str] = (), limit_seconds: int = 0) -> Measurement:
    """A limit of 0 is none."""
    command: list[str | Path] = [sys.executable, BENCH / "flink" / "time", job, *settings]
    try:
        run, output = measure(["timeout", str(limit_seconds), *command], folder)
    except subprocess.CalledProcessError as error:
        if error.returncode == TIMED_OUT:
            raise TimeoutError(f"Flink took over {limit_seconds} s") from None
        raise
    cpu_seconds, kept_mb, seconds = map(float, output.split()[-3:])
    return Measurement(seconds, run.peak_mb, kept_mb=kept_mb, cpu_seconds=cpu_seconds)


def duckdb(tables: str, query: str, folder: Path) -> Measurement:
    run, output = measure([sys.executable, "-c", DUCKDB, tables, query], folder)
    seconds, rows = output.split()
    return Measurement(float(seconds), run.peak_mb, int(rows))


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_row(*cells: str) -> None:
    """A row of a Markdown table, as soon as it is known."""
    print("| " + " | ".join(cells) + " |", flush=True)
