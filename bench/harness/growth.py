"""The suite that runs every SQL operator at one size and at ten times that, with spread keys and with one hot key."""

import tempfile
from pathlib import Path

from .engines import Machine, print_header, print_row

CLICKS_PER_ROW = 20
# One row each ten milliseconds, in two partitions. `v` is distinct, in no order.
TABLES = "".join(
    f"""CREATE TABLE {name} (id BIGINT, k BIGINT, v BIGINT, ts AS TO_TIMESTAMP_LTZ(10 * id, 3), pt AS PROCTIME(),
          WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
        WITH ('connector' = 'filesystem', 'path' = 'rows', 'format' = 'csv');"""
    for name in "ab"
)
ROWS_PER_KEY = 100


def window(function: str, aggregate: str) -> str:
    return f"SELECT k, {aggregate} FROM {function} GROUP BY k, window_start, window_end"


def over(aggregate: str, order: str, frame: str = "UNBOUNDED") -> str:
    rows = f"ROWS BETWEEN {frame} PRECEDING AND CURRENT ROW"
    return f"SELECT k, {aggregate} OVER (PARTITION BY k ORDER BY {order} {rows}) FROM a"


def ranked(table: str, order: str, last: int) -> str:
    return f"SELECT k, v FROM {table} QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY {order}) <= {last}"


def pattern(clauses: str) -> str:
    return f"SELECT * FROM a MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES LAST(x.v) AS v {clauses})"


TUMBLE = "TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '1' DAY)"
CUMULATE = "CUMULATE(TABLE a, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '1' DAY)"
EARLY = "SET 'table.exec.emit.early-fire.enabled' = 'true'; SET 'table.exec.emit.early-fire.delay' = '0s';"
LATEST = "(SELECT k, v, ts FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY id / 2 ORDER BY ts DESC) = 1)"
# The settings and the query. Each has two columns, and no more results than about its rows.
CASES = {
    "GROUP BY": ("", "SELECT k, SUM(v) + COUNT(DISTINCT v) FROM a GROUP BY k"),
    "GROUP BY over changes": ("", f"SELECT k, MAX(v) + FIRST_VALUE(v) + COUNT(DISTINCT v) FROM {LATEST} GROUP BY k"),
    "LISTAGG": ("", "SELECT k, CHAR_LENGTH(LISTAGG(CAST(v AS STRING))) FROM a GROUP BY k"),
    "ARRAY_AGG over changes": ("", f"SELECT k, CARDINALITY(ARRAY_AGG(v)) FROM {LATEST} GROUP BY k"),
    "COLLECT": ("", "SELECT k, CARDINALITY(COLLECT(v)) FROM a GROUP BY k"),
    "PERCENTILE": ("", "SELECT k, PERCENTILE(v, 0.5) FROM a GROUP BY k"),
    "TUMBLE": ("", window(TUMBLE, "COUNT(DISTINCT v) + CARDINALITY(ARRAY_AGG(v))")),
    "HOP": ("", window("HOP(TABLE a, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE)", "COUNT(DISTINCT v)")),
    "SESSION": ("", window("SESSION(TABLE a PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' HOUR)", "COUNT(DISTINCT v)")),
    "CUMULATE": ("", window(CUMULATE, "COUNT(DISTINCT v) + COUNT(DISTINCT CAST(v AS STRING))")),
    "Early TUMBLE": (EARLY, "SELECT k, COUNT(DISTINCT v) FROM a GROUP BY k, TUMBLE(ts, INTERVAL '1' DAY)"),
    "Early HOP": (
        EARLY,
        "SELECT k, COUNT(DISTINCT v) FROM a GROUP BY k, HOP(ts, INTERVAL '1' HOUR, INTERVAL '2' HOUR)",
    ),
    "Early SESSION": (EARLY, "SELECT k, COUNT(DISTINCT v) FROM a GROUP BY k, SESSION(ts, INTERVAL '1' HOUR)"),
    "OVER by time": ("", over("COUNT(DISTINCT v)", "ts")),
    "OVER with a frame": ("", over("MAX(v)", "ts", frame="100000")),
    "LAST_VALUE in OVER": ("", over("LAST_VALUE(v)", "ts", frame="100000")),
    "PERCENTILE in OVER": ("", over("PERCENTILE(v, 0.5)", "ts")),
    "OVER by value": ("", over("COUNT(v)", "v")),
    "Top-N": ("", ranked("a", "id DESC", 10)),
    "Top-N over changes": ("", ranked(LATEST, "v", 10)),
    "Deduplication": ("", ranked("a", "ts", 1)),
    "Sort by time": ("", "SELECT k, v FROM a ORDER BY ts, v"),
    "Join": ("", "SELECT a.k, b.v FROM a JOIN b ON a.k = b.id"),
    "Outer join over changes": ("", f"SELECT l.k, b.v FROM {LATEST} l LEFT JOIN b ON l.k = b.id"),
    "Join with its own aggregate": (
        "",
        "SELECT a.k, v FROM a JOIN (SELECT k, AVG(v) AS mean FROM a GROUP BY k) g ON a.k = g.k WHERE v > mean",
    ),
    "Scalar subquery": ("", "SELECT k, v FROM a WHERE v > (SELECT AVG(v) FROM b)"),
    "Scalar subquery of its own input": ("", "SELECT k, v FROM a WHERE v > (SELECT AVG(v) FROM a)"),
    "IN": ("", "SELECT k, v FROM a WHERE k IN (SELECT k FROM b)"),
    "NOT IN": ("", "SELECT k, v FROM a WHERE k NOT IN (SELECT k + 1 FROM b)"),
    "NOT IN with NULLs": ("", "SELECT k, v FROM a WHERE v NOT IN (SELECT NULLIF(k, 0) FROM b)"),
    "EXCEPT ALL": ("", "SELECT k, 0 FROM a EXCEPT ALL SELECT k, MOD(v, 2) FROM b"),
    "Interval join": (
        "",
        "SELECT a.k, b.v FROM a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '0.02' SECOND",
    ),
    "Temporal join": (
        f"CREATE VIEW versions AS {ranked('b', 'ts DESC', 1).replace('k, v', 'k, v, ts')};",
        "SELECT a.k, r.v FROM a JOIN versions FOR SYSTEM_TIME AS OF a.ts r ON a.k = r.k",
    ),
    "Pattern that never ends": ("", pattern("PATTERN (x+ y) DEFINE x AS x.v >= 0, y AS y.v < 0")),
    "Pattern that fails late": ("", pattern("PATTERN (x+ y) DEFINE x AS MOD(x.id, 100000) > 0, y AS y.v < 0")),
    "Pattern WITHIN": ("", pattern("PATTERN (x+? z+? y) WITHIN INTERVAL '10' MINUTE DEFINE y AS y.v < 0")),
    "Pattern from each row": (
        "",
        pattern("AFTER MATCH SKIP TO NEXT ROW PATTERN (x+ y) DEFINE x AS MOD(x.id, 100000) > 0"),
    ),
    "Pattern with an aggregate": ("", pattern("PATTERN (x+ y) DEFINE x AS AVG(x.v) >= 0, y AS y.v < 0")),
}


def data(machine: Machine, rows: int, is_hot: bool) -> Path:
    def make(folder: Path) -> None:
        keys = 1 if is_hot else rows // ROWS_PER_KEY
        (folder / "rows").mkdir()
        for partition in range(2):
            with (folder / "rows" / f"{partition}.csv").open("w") as file:
                # A spread key has its rows within a few minutes.
                key = (id // (100 * ROWS_PER_KEY) * 100 + id % 100 for id in range(partition, rows, 2))
                lines = zip(range(partition, rows, 2), key, strict=True)
                file.writelines(f"{id},{key % keys},{id * 7919 % 100_000_007}\n" for id, key in lines)

    return machine.folder(f"growth-{rows}-{'hot' if is_hot else 'spread'}", make)


def compare(machine: Machine) -> None:
    """Every SQL operator, over a twentieth as many rows as there are clicks, and over a tenth of those."""
    rows = machine.events // CLICKS_PER_ROW
    factors = ["Times a tenth's", "Peak MB"]
    print_header("Operator", "Spread keys: processor time", *factors, "One hot key: processor time", *factors)
    for name in machine.chosen(CASES):
        settings, query = CASES[name]
        cells = []
        with tempfile.TemporaryDirectory() as scratch:
            job = Path(scratch, "job.sql")
            sink = "CREATE TABLE results (k BIGINT, v DOUBLE) WITH ('connector' = 'blackhole');"
            job.write_text(f"{TABLES} {settings} {sink} INSERT INTO results {query};")
            for is_hot in [False, True]:
                small, large = (machine.floodmark_once(job, data(machine, size, is_hot)) for size in [rows // 10, rows])
                factor = large.cpu_seconds / small.cpu_seconds
                cells += [f"{large.cpu_seconds:.2f} s", f"{factor:.1f}", f"{large.peak_mb:.0f}"]
        print_row(name, *cells)
