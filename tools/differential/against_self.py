"""Compares floodmark on one worker with itself in another configuration, and with DuckDB."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

import against_duckdb
import duckdb
from cases import Case
from changelogs import Result, canonical_row, table_difference
from engine import CRASHED, Configuration, Engine, engines
from relational import RelationalScript
from verdicts import DIFFERENT, EQUAL, Verdict

REFERENCE = Configuration(workers=1)
SPILLING = "floodmark.state.max-memory=1"
LIVE = "floodmark.assume-live=true"
BATCH_MODE = "execution.runtime-mode=batch"


def random_configuration(rng: Random, batch_sizes: Sequence[str]) -> Configuration:
    settings = [f"floodmark.batch-size={rng.choice(batch_sizes)}"]
    settings += [SPILLING] * (rng.random() < 0.25) + [LIVE] * (rng.random() < 0.5)
    return Configuration(rng.choice([1, 2, 2, 3, 3, 5]), tuple(settings))


def stops_and_end(rng: Random) -> list[Configuration]:
    """Batches are small, since a run stops only between two."""
    stops = [f"floodmark.stop-after-records={rng.randint(1, 12)}" for _ in range(rng.randint(1, 2))]
    return [
        *(random_configuration(rng, ["1", "150", "150"]).plus(stop) for stop in stops),
        random_configuration(rng, ["700"]),
    ]


def difference(expected: Result, actual: Result) -> str | None:
    if actual.error is not None:
        return actual.error if expected.error is None or actual.error.startswith(CRASHED) else None
    if expected.error is not None:
        return f"succeeds, where one worker fails: {expected.error}"
    return actual.flaw() or table_difference(expected.table(), actual.table(), lambda row: canonical_row(row, {}))


def compare(binary: Path, cases: Iterable[Case]) -> Iterator[Verdict]:
    for engine in engines(binary, cases):
        yield from judge(engine)


def judge(engine: Engine) -> Iterator[Verdict]:
    cases = engine.cases
    rng = Random(cases[0].name)
    expected = engine.run(cases, REFERENCE)
    answered = [case for case in cases if expected[case].error is None]
    failing = [case for case in cases if "job.sql:" not in (expected[case].error or "job.sql:")]
    trials: list[tuple[str, object, dict[Case, Result]]] = []
    if rng.random() < 0.2:
        runs = stops_and_end(rng)
        trials.append(("resumed", ", then ".join(map(str, runs)), engine.resume(answered, runs)))
    else:
        other = random_configuration(rng, ["1", "90", "90", "300", "300", "700", "700", "1 mb"])
        label = (
            "spilling" if SPILLING in other.settings else "live" if LIVE in other.settings else "workers and batches"
        )
        trials.append((label, other, engine.run(answered + failing, other)))
    if rng.random() < 0.4:
        batch = random_configuration(rng, ["300", "1 mb"]).plus(BATCH_MODE)
        trials.append(
            ("batch mode", batch, engine.run([case for case in answered if case.same_in_batch_mode()], batch))
        )

    for case in cases:
        result, labels, problems = expected[case], [], []
        if problem := result.error if (result.error or "").startswith(CRASHED) else result.flaw():
            problems.append(f"({REFERENCE}) {problem}")
        for label, configuration, results in trials:
            if case in results:
                labels.append(label)
                if problem := difference(result, results[case]):
                    problems.append(f"({configuration}) {problem}")
        if isinstance(case.script, RelationalScript) and result.error is None:
            try:
                if problem := against_duckdb.difference(case.script, result):
                    problems.append(f"(against DuckDB) {problem}")
                labels.append("DuckDB")
            except duckdb.Error as error:
                problems.append(f"DuckDB fails: {error}")
        if problems:
            yield Verdict(case, DIFFERENT, "\n  ".join(problems), labels)
        elif result.error is not None:
            yield Verdict(case, "fails" if case in failing else "refused", result.error)
        else:
            yield Verdict(case, EQUAL, comparisons=labels)
