"""The suites over harder forms of the click stream, to show that the speed is general."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import clicks
from .engines import Machine, print_header, print_row

FIELDS = ["event_id", "user_id", "page", "country", "amount", "agent", "ts"]
WRITE = """
import sys, duckdb
db = duckdb.connect()
db.sql("SET enable_progress_bar = false; CREATE TABLE base AS FROM read_json(" + repr(sys.argv[1]) + ", timestampformat = 'none')")
for statement in sys.argv[2:]:
    db.sql(statement)
"""


def json_of(fields: list[str], comma: str = ",", colon: str = ":") -> str:
    """A SQL expression for a JSON object with these fields."""
    pairs = f" || '{comma}' || ".join(f"""'"{field}"{colon}' || to_json({field})::VARCHAR""" for field in fields)
    return f"'{{' || {pairs} || '}}'"


@dataclass(frozen=True)
class Variant:
    """`tumble`, over the same events in another form."""

    changes: str = "agent AS agent"
    line: str = json_of(FIELDS)
    files: int = 2
    settings: str = ""
    # Each pair is a text in the script, and what replaces it.
    edits: tuple[tuple[str, str], ...] = ()


ORDERS = [FIELDS[start:] + FIELDS[:start] for start in range(5)]
VARIANTS = {
    "plain": Variant(),
    "spaces": Variant(line=json_of(FIELDS, ", ", ": ")),
    "escapes": Variant(line=f"""replace(replace({json_of(FIELDS)}, '/', '\\/'), 'X11', '\\"X\\u00311\\"')"""),
    "nesting": Variant(
        changes="{'name': agent, 'screen': {'size': [1920, 1080], 'touch': false}} AS agent",
        edits=(("agent STRING", "agent ROW<name STRING, screen ROW<size ARRAY<INT>, touch BOOLEAN>>"),),
    ),
    "nested-key": Variant(
        changes="{'page': page, 'agent': agent, 'size': [1920, 1080]} AS agent",
        line=json_of([field for field in FIELDS if field != "page"]),
        edits=(
            ("page STRING", "page AS agent.page"),
            ("agent STRING", "agent ROW<page STRING, agent STRING, size ARRAY<INT>>"),
        ),
    ),
    "key-order": Variant(
        line="CASE hash(event_id) % 5 "
        + " ".join(f"WHEN {n} THEN {json_of(order)}" for n, order in enumerate(ORDERS))
        + " END"
    ),
    "one-file": Variant(files=1),
    "64-partitions": Variant(files=64),
    "long-keys": Variant(changes="'https://shop.example/catalogue/' || repeat('department/', 8) || page AS page"),
    "hot-key": Variant(changes="if(hash(event_id) % 10 < 9, '/item/0', page) AS page"),
    "late-rows": Variant(
        changes="if(hash(event_id) % 10 = 0, strftime(ts::TIMESTAMP - INTERVAL 20 SECOND, '%Y-%m-%d %H:%M:%S.%g'), ts) AS ts",
        settings="SET 'table.exec.emit.late-fire.enabled' = 'true'; SET 'table.exec.emit.late-fire.delay' = '0 s';"
        "SET 'table.exec.emit.allow-lateness' = '30 s';",
    ),
}


def write(base: Path, variant: Variant, folder: Path) -> None:
    (folder / "clicks").mkdir()
    statements = [
        f"CREATE TABLE lines AS SELECT event_id, {variant.line} AS line FROM (SELECT * REPLACE ({variant.changes}) FROM base) ORDER BY event_id"
    ]
    statements += [
        f"COPY (SELECT line FROM lines WHERE event_id % {variant.files} = {file}) "
        f"TO '{folder}/clicks/part-{file}.json' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t')"
        for file in range(variant.files)
    ]
    subprocess.run([sys.executable, "-c", WRITE, f"{base}/clicks/*.json", *statements], check=True)
    script = clicks.script("tumble").read_text()
    for old, new in variant.edits:
        script = script.replace(old, new, 1)
    (folder / "job.sql").write_text(variant.settings + script)


def prepare(machine: Machine, name: str) -> tuple[Path, int]:
    """A variant's folder, and the size of its input."""
    events = machine.events // 4
    folder = machine.folder(f"{name}-{events}", lambda new: write(clicks.data(machine, events), VARIANTS[name], new))
    return folder, sum(file.stat().st_size for file in (folder / "clicks").iterdir())


def compare(machine: Machine) -> None:
    """`tumble` over other forms of a quarter of the input, per byte, each in turns with the plain form."""
    print_header("Variant", "MB", "Time", "ns per byte", "Against plain", "Peak MB")
    plain_folder, plain_size = prepare(machine, "plain")
    for name in machine.chosen(VARIANTS):
        folder, size = prepare(machine, name)
        plain, run = machine.in_turns(*((place / "job.sql", place, ()) for place in [plain_folder, folder]))
        cost, plain_cost = run.seconds * 1e9 / size, plain.seconds * 1e9 / plain_size
        print_row(
            name,
            f"{size / 1e6:.0f}",
            f"{run.seconds:.2f} s",
            f"{cost:.2f}",
            f"{cost / plain_cost:.2f}",
            f"{run.peak_mb:.0f}",
        )
