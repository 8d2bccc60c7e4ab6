"""Run seeded random queries on floodmark and on Apache Flink, and list those whose results differ.

Each case is a folder like those of tests/conformance/sql, so one that differs can be cut down and
moved there. Flink's results are kept in the work folder, and a second run only asks floodmark.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from functions import FunctionScript
from modes import mode_script
from queries import Script

ROOT = Path(__file__).resolve().parents[2]
CASES_PER_JVM = 100
LIMIT_SECONDS = 60
SUITES: dict[str, Callable[[int], Script | FunctionScript]] = {
    "operators": Script,
    "modes": mode_script,
    "functions": FunctionScript,
}


def write_case(work: Path, suite: str, seed: int) -> Path:
    """Flink's result is removed if the generator no longer makes the same case."""
    case, script = work / suite / f"{seed:05}", SUITES[suite](seed)
    case.mkdir(parents=True, exist_ok=True)
    for name, text in {"job.sql": script.text, **{table.file_name: table.data for table in script.tables}}.items():
        path = case / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            for stale in case.glob("expected.*"):
                stale.unlink()
    return case


def canonical(value: object, *, is_float: bool) -> object:
    """Floating-point values count to nine digits, and others have no trailing zeros."""
    if isinstance(value, dict):
        return {name: canonical(field, is_float=is_float) for name, field in value.items()}
    if isinstance(value, list):
        return [canonical(element, is_float=is_float) for element in value]
    if isinstance(value, Decimal):
        return f"{float(value) + 0.0:.9g}" if is_float else str(Fraction(value))
    return value


def final_table(changes: str, types: dict[str, str]) -> Counter[str]:
    table: Counter[str] = Counter()
    for line in changes.splitlines():
        change = json.loads(line, parse_float=Decimal, parse_int=Decimal)
        row = {
            name: canonical(value, is_float="DOUBLE" in types.get(name, "")) for name, value in change["row"].items()
        }
        table[json.dumps(row, ensure_ascii=False, sort_keys=True)] += 1 if change["op"].startswith("+") else -1
    return table


def has_no_answer(case: Path) -> bool:
    """Whether Flink refused the query, took back a row that it never emitted, or updated an append-only result."""
    if (case / "expected.error").exists():
        return True
    may_update = json.loads((case / "expected.schema.json").read_text())["updating"]
    table: Counter[str] = Counter()
    for line in (case / "expected.jsonl").read_text().splitlines():
        change = json.loads(line)
        row = json.dumps(change["row"])
        table[row] += 1 if change["op"].startswith("+") else -1
        if table[row] < 0 or (change["op"] != "+I" and not may_update):
            return True
    return False


def difference(binary: Path, case: Path, workers: int) -> str | None:
    command = [str(binary), "run", "job.sql", "--output", "jsonl", "--workers", str(workers)]
    try:
        done = subprocess.run(command, cwd=case, capture_output=True, text=True, timeout=LIMIT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return f"still running after {LIMIT_SECONDS} s"
    if done.returncode not in (0, 1, 2) or "panicked" in done.stderr:
        return f"crashed: {done.stderr[:300]}"
    if has_no_answer(case):
        return None
    if done.returncode != 0:
        return "failed: " + " ".join(done.stderr.split())[:300]
    types = json.loads((case / "expected.schema.json").read_text())["columns"]
    ours, flinks = final_table(done.stdout, types), final_table((case / "expected.jsonl").read_text(), types)
    surpluses = {"missing": flinks - ours, "unexpected": ours - flinks}
    return (
        "; ".join(f"{rows.total()} {label}, first {next(iter(rows))}" for label, rows in surpluses.items() if rows)
        or None
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 tools/differential", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=400, help="queries of each suite")
    parser.add_argument("--suite", choices=SUITES, action="append", help="all of them by default")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/floodmark")
    parser.add_argument("--work", type=Path, default=ROOT / "target/differential")
    args = parser.parse_args()
    if not args.binary.is_file():
        parser.error(f"{args.binary} does not exist; run `cargo build`, or pass --binary")

    seeds = range(args.first_seed, args.first_seed + args.count)
    cases = [write_case(args.work, suite, seed) for suite in args.suite or SUITES for seed in seeds]
    unrecorded = [case for case in cases if not any(case.glob("expected.*"))]
    for start in range(0, len(unrecorded), CASES_PER_JVM):
        subprocess.run([ROOT / "bench/flink/sql", "--record", *unrecorded[start : start + CASES_PER_JVM]], check=True)

    differing = 0
    for number, case in enumerate(cases):
        if reason := difference(args.binary.resolve(), case, workers=1 + number % 3):
            differing += 1
            print(f"{case}: {reason}", flush=True)
    unanswered = sum(map(has_no_answer, cases))
    print(f"{len(cases)} queries: {differing} differ, and Flink has no valid answer to {unanswered}")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
