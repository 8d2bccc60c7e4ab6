"""The suite that shows time and memory growing in proportion to the input."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from .engines import Machine, print_header, print_row

# One event per millisecond. The generator costs little, and spares the disk gigabytes.
EVENTS = """
CREATE TABLE events (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts) WITH (
  'connector' = 'datagen', 'rows-per-second' = '9000000000',
  'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{size}');
CREATE TABLE results (k BIGINT, n BIGINT) WITH ('connector' = 'blackhole');
INSERT INTO results {query};
"""
SESSIONS = """
SELECT k, COUNT(*) FROM SESSION(TABLE keyed PARTITION BY k, DESCRIPTOR(ts), INTERVAL '30' SECOND)
GROUP BY k, window_start, window_end"""
TUMBLES = """
SELECT k, COUNT(*) FROM TUMBLE(TABLE keyed, DESCRIPTOR(ts), INTERVAL '100' SECOND)
GROUP BY k, window_start, window_end"""
FILES = """
CREATE TABLE events (id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'events', 'format' = 'csv');
CREATE TABLE results (k BIGINT, n BIGINT) WITH ('connector' = 'blackhole');
INSERT INTO results SELECT MOD(id, 100), COUNT(*) FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND)
GROUP BY MOD(id, 100), window_start, window_end;
"""
ROWS_PER_FILE = 500


def generated(query: str) -> Callable[[Path, int], str]:
    return lambda _, size: EVENTS.format(size=size, query=query)


def by_key(key: str, windows: str) -> Callable[[Path, int], str]:
    return generated(f"WITH keyed AS (SELECT {key} AS k, ts FROM events) {windows}")


def files(overlap: bool) -> Callable[[Path, int], str]:
    def prepare(folder: Path, count: int) -> str:
        (folder / "events").mkdir()
        for file in range(count):
            ids = (row * count + file if overlap else file * ROWS_PER_FILE + row for row in range(ROWS_PER_FILE))
            (folder / "events" / f"{file:05}.csv").write_text("".join(f"{id}\n" for id in ids))
        return FILES

    return prepare


CASES = {
    "rows of 5,000 keys": (200_000_000, by_key("MOD(id * 7919, 5000)", TUMBLES)),
    "files that follow each other": (10_000, files(overlap=False)),
    "files that overlap in time": (10_000, files(overlap=True)),
    "live keys": (10_000_000, generated("SELECT id, COUNT(*) FROM events GROUP BY id")),
    "rows of one hot key": (100_000_000, by_key("MOD(id, 1)", SESSIONS)),
    "keys that each appear once": (100_000_000, by_key("id", SESSIONS)),
}


def compare(machine: Machine) -> None:
    """Many files and many keys, each at one size and at ten times that."""
    print_header("Input", "Size", "Time", "Peak MB", "Ten times the size", "Time", "Peak MB")
    for name in machine.chosen(CASES):
        largest, prepare = CASES[name]
        cells = []
        for size in [largest // 10, largest]:
            with tempfile.TemporaryDirectory() as scratch:
                job = Path(scratch, "job.sql")
                job.write_text(prepare(job.parent, size))
                run = machine.floodmark_once(job, job.parent)
            cells += [f"{size:,}", f"{run.seconds:.2f} s", f"{run.peak_mb:.0f}"]
        print_row(name, *cells)
