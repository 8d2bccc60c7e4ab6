"""The typed Rust API beside Flink's DataStream API."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .engines import BENCH, Machine, Measurement, MismatchError, measure, median, print_header, print_row

# These events cost no disk, so there can be enough for Flink's JIT compiler to finish warming up.
SCALE = 5
JOBS = ["sum", "reduce", "aggregate", "process"]


def run(command: Sequence[str | Path]) -> tuple[Measurement, str]:
    """The time that the program reports, and the checksum of its results."""
    whole, output = measure(command, BENCH)
    results, checksum, seconds = output.split()[-3:]
    return Measurement(float(seconds), whole.peak_mb, int(results)), checksum


def compare(machine: Machine) -> None:
    """Keyed sums over events in memory, with 10,000 keys, written in four ways."""
    binary = machine.binary.with_name("keyed-sum")
    if binary.is_relative_to(BENCH.parent / "target") or not binary.exists():
        subprocess.run(["cargo", "build", "--release", "--locked", "--bin", "keyed-sum"], cwd=BENCH.parent, check=True)
    events = str(SCALE * machine.events)
    print_header("Job", "floodmark", "Peak MB", "Flink", "Ratio")
    for job in machine.chosen(JOBS):
        runs = [run([binary, job, events]) for _ in range(machine.runs)]
        ours, checksum, cells = median([measurement for measurement, _ in runs]), runs[0][1], ["", ""]
        if machine.with_flink:
            theirs, their_checksum = run([sys.executable, BENCH / "flink" / "keyed-sum", job, events])
            if (theirs.rows, their_checksum) != (ours.rows, checksum):
                raise MismatchError(f"{job}: floodmark's checksum is {checksum}, and Flink's {their_checksum}")
            cells = [f"{theirs.seconds:.1f} s", f"{theirs.seconds / ours.seconds:.1f}"]
        print_row(f"`{job}`", f"{ours.seconds:.2f} s", f"{ours.peak_mb:.0f}", *cells)
