"""pathway_jobs.py JOB FOLDER: runs a click job on Pathway, leaves its rows in the folder, and prints the seconds.

The files are read in static mode, and times are integers, as Pathway's docs advise for speed.
"""

import csv
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import pathway as pw  # type: ignore[import-not-found]

SECOND = 1000
TIME_FORMAT = "%Y-%m-%d %H:%M:%S%.3f"


def timed(table: Any) -> Any:
    millis = pw.this.ts.dt.strptime(TIME_FORMAT).dt.timestamp(unit="ms")
    return table.with_columns(ts=pw.cast(int, millis + 0.5))


def read(folder: str, **columns: type) -> Any:
    return timed(pw.io.jsonlines.read(folder, schema=pw.schema_from_types(ts=str, **columns), mode="static"))


def read_csv() -> Any:
    """Pathway's CSV reader needs a header, so the lines are split."""
    lines = pw.io.plaintext.read("clicks-csv", mode="static")
    cells = lines.select(all=pw.apply_with_type(lambda line: line.split(","), list[str], pw.this.data))
    return timed(cells.select(page=pw.this.all[2], amount=pw.this.all[4].str.parse_int(), ts=pw.this.all[6]))


def shown(millis: Any) -> Any:
    return millis.dt.from_timestamp(unit="ms").dt.strftime(TIME_FORMAT)


def windows(clicks: Any, window: Any, key: str, /, **aggregates: Any) -> Any:
    grouped = clicks.windowby(clicks.ts, window=window, instance=clicks[key])
    return grouped.reduce(start=shown(pw.this._pw_window_start), key=pw.this._pw_instance, **aggregates)


def tumble(clicks: Any) -> Any:
    totals = {"total": pw.reducers.sum(pw.this.amount), "largest": pw.reducers.max(pw.this.amount)}
    return windows(clicks, pw.temporal.tumbling(10 * SECOND), "page", clicks=pw.reducers.count(), **totals)


def hop() -> Any:
    clicks, window = read("clicks", user_id=int, amount=int), pw.temporal.sliding(10 * SECOND, 60 * SECOND)
    return windows(clicks, window, "user_id", clicks=pw.reducers.count(), total=pw.reducers.sum(pw.this.amount))


def session() -> Any:
    window, end = pw.temporal.session(max_gap=30 * SECOND + 1), pw.reducers.max(pw.this.ts) + 30 * SECOND
    sessions = windows(read("clicks", user_id=int), window, "user_id", end=end, clicks=pw.reducers.count())
    return sessions.select(pw.this.start, end=shown(pw.this.end), key=pw.this.key, clicks=pw.this.clicks)


def top_pages() -> Any:
    def top(ranked: tuple[tuple[int, str], ...]) -> list[tuple[str, int, int]]:
        return [(page, -visitors, place) for place, (visitors, page) in enumerate(ranked[:10], 1)]

    clicks, visitors = read("clicks", page=str, user_id=int), pw.reducers.count_distinct(pw.this.user_id)
    pages = windows(clicks, pw.temporal.tumbling(60 * SECOND), "page", visitors=visitors)
    ranked = pw.reducers.sorted_tuple(pw.make_tuple(-pw.this.visitors, pw.this.key))
    tops = pages.groupby(pw.this.start).reduce(pw.this.start, row=pw.apply(top, ranked)).flatten(pw.this.row)
    return tops.select(pw.this.start, page=pw.this.row[0], visitors=pw.this.row[1], place=pw.this.row[2])


def interval_join() -> Any:
    clicks, orders = read("clicks", event_id=int, page=str), read("orders", order_id=int, event_id=int, total=int)
    within = pw.temporal.interval(0, 10 * SECOND)
    pairs = clicks.interval_join(orders, clicks.ts, orders.ts, within, clicks.event_id == orders.event_id)
    return pairs.select(orders.order_id, clicks.page, orders.total)


JOBS = {
    "tumble": lambda: tumble(read("clicks", page=str, amount=int)),
    "tumble-csv": lambda: tumble(read_csv()),
    "hop": hop,
    "session": session,
    "top-pages": top_pages,
    "interval-join": interval_join,
}


def main(job: str, folder: str) -> None:
    changes = Path(folder, "changes.csv")
    pw.io.csv.write(JOBS[job](), changes)
    start = time.perf_counter()
    pw.run(monitoring_level=pw.MonitoringLevel.NONE)
    seconds = time.perf_counter() - start
    table: Counter[tuple[str, ...]] = Counter()
    with changes.open(newline="") as lines, Path(folder, "part-0.csv").open("w", newline="") as rows:
        for *row, _, difference in list(csv.reader(lines))[1:]:
            table[tuple(row)] += int(difference)
        csv.writer(rows).writerows(table.elements())
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
