"""The click jobs on Bytewax. `build` gives a job's dataflow, which leaves its rows in a folder.

Bytewax does not align its partitions, so its windows wait for the end of the input. Otherwise they would drop rows.
"""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import bytewax.operators as op  # type: ignore[import-not-found]
import bytewax.operators.windowing as win  # type: ignore[import-not-found]
from bytewax.connectors.files import DirSink, DirSource  # type: ignore[import-not-found]
from bytewax.dataflow import Dataflow  # type: ignore[import-not-found]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
GAP = timedelta(seconds=30)
CLOCK = win.EventClock(lambda click: click[0], wait_for_system_duration=timedelta(days=1))

Row = tuple[object, ...]


def seconds(count: int) -> timedelta:
    return timedelta(seconds=count)


def shown(time: datetime) -> str:
    return time.replace(tzinfo=None).isoformat(" ")


def read(flow: Any, key: str, value: str, is_csv: bool = False) -> Any:
    """Each click as its key, with its time and a value."""

    def parse(line: str) -> tuple[str, tuple[datetime, int]]:
        if is_csv:
            _, _, page, _, amount, _, time = line.split(",")
            return page, (datetime.fromisoformat(time + "Z"), int(amount))
        click = json.loads(line)
        return str(click[key]), (datetime.fromisoformat(click["ts"] + "Z"), click[value])

    source = DirSource(Path("clicks-csv" if is_csv else "clicks"), get_fs_id=lambda _: "shared")
    return op.map("parse", op.input("read", flow, source), parse)


def totals(clicks: Any, windower: Any, row: Callable[[str, int, Any], Row]) -> Any:
    """`row` gets a key, a window's number, and its count, sum, largest value, first time and last time."""

    def merge(a: Any, b: Any) -> Any:
        return (a[0] + b[0], a[1] + b[1], max(a[2], b[2]), min(a[3], b[3]), max(a[4], b[4])) if a and b else a or b

    def add(total: Any, click: tuple[datetime, int]) -> Any:
        return merge(total, (1, click[1], click[1], click[0], click[0]))

    windows = win.fold_window("fold", clicks, CLOCK, windower, tuple, add, merge, ordered=False)
    return op.map("row", windows.down, lambda result: row(result[0], *result[1]))


def top_pages(flow: Any) -> Any:
    def add(users: set[int], click: tuple[datetime, int]) -> set[int]:
        users.add(click[1])
        return users

    def top(window: tuple[str, list[tuple[int, str]]]) -> list[Row]:
        return [(window[0], page, -visitors, place) for place, (visitors, page) in enumerate(window[1], 1)]

    clicks, windower = read(flow, "page", "user_id"), win.TumblingWindower(seconds(60), EPOCH)
    pages = win.fold_window("fold", clicks, CLOCK, windower, set, add, set.union, ordered=False).down
    ranked = op.map("rank", pages, lambda it: (shown(EPOCH + seconds(60 * it[1][0])), (-len(it[1][1]), it[0])))
    return op.flat_map("top", op.fold_final("keep", ranked, list, lambda kept, it: sorted([*kept, it])[:10]), top)


def results(flow: Any, job: str) -> Any:
    if job in ("tumble", "tumble-csv"):
        clicks, windower = read(flow, "page", "amount", job == "tumble-csv"), win.TumblingWindower(seconds(10), EPOCH)
        return totals(clicks, windower, lambda key, number, it: (shown(EPOCH + seconds(10 * number)), key, *it[:3]))
    if job == "hop":
        clicks, windower = read(flow, "user_id", "amount"), win.SlidingWindower(seconds(60), seconds(10), EPOCH)
        return totals(clicks, windower, lambda key, number, it: (shown(EPOCH + seconds(10 * number)), key, *it[:2]))
    if job == "session":
        clicks, windower = read(flow, "user_id", "amount"), win.SessionWindower(GAP)
        return totals(clicks, windower, lambda key, _, it: (shown(it[3]), shown(it[4] + GAP), key, it[0]))
    return top_pages(flow)


def build(job: str, folder: str) -> Any:
    flow = Dataflow(job)
    lines = op.map("format", results(flow, job), lambda row: (str(row[1]), ",".join(map(str, row))))
    op.output("write", lines, DirSink(Path(folder), os.cpu_count(), lambda index, _: f"part-{index}.csv"))
    return flow
