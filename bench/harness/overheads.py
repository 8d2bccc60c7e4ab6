"""The suite that shows what checkpoints and the dashboard cost.

The costs are smaller than the drift in a shared machine's speed, so each figure comes from pairs of runs.
"""

import contextlib
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import clicks
from .engines import Machine, print_header, print_row

PAGE = "127.0.0.1:7402"
# Twice as often as the page asks.
PAGE_INTERVAL_S = 0.5
PLAIN: list[str] = []
CHECKPOINTS = ["--checkpoints={scratch}/state", "--set=execution.checkpointing.interval=1s"]
OPEN_PAGE = [f"--ui={PAGE}"]


@dataclass
class Times:
    # The job's own, since a process with a page stays up after it.
    elapsed_s: float
    processor_s: float


class Run:
    def __init__(self, command: list[str], folder: Path, flags: list[str], scratch: str) -> None:
        self.summary = Path(scratch, "summary.json")
        self.has_page = flags == OPEN_PAGE
        self.command = [*command, f"--summary={self.summary}", *(flag.format(scratch=scratch) for flag in flags)]
        self.process = subprocess.Popen(self.command, cwd=folder, stderr=subprocess.DEVNULL)

    def has_ended(self) -> bool:
        has_exited = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        return has_exited or (self.summary.exists() and self.summary.stat().st_size > 0)

    def finish(self) -> Times:
        if self.has_page:
            self.process.terminate()
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if self.process.returncode != 0:
            raise subprocess.CalledProcessError(self.process.returncode, self.command)
        return Times(json.loads(self.summary.read_text())["elapsed_ms"] / 1000, usage.ru_utime + usage.ru_stime)


def run_at_once(machine: Machine, command: list[str], events: int, ways: Sequence[list[str]]) -> list[Times]:
    folder = clicks.data(machine, events)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.ExitStack() as stack:
        scratches = [stack.enter_context(tempfile.TemporaryDirectory(dir=machine.data)) for _ in ways]
        runs = [Run(command, folder, *way) for way in zip(ways, scratches, strict=True)]
        while not all(run.has_ended() for run in runs):
            time.sleep(PAGE_INTERVAL_S)
            if any(run.has_page for run in runs):
                with contextlib.suppress(OSError), direct.open(f"http://{PAGE}/state.json") as response:
                    response.read()
        return [run.finish() for run in runs]


def show_change(ratios: list[float]) -> str:
    """The geometric mean, give or take two standard errors."""
    logs = [math.log(ratio) for ratio in ratios]
    return f"{math.expm1(statistics.mean(logs)):+.1%} ± {2 * statistics.stdev(logs) / math.sqrt(len(logs)):.1%}"


def in_turns(machine: Machine, command: list[str], flags: list[str]) -> str:
    """The change in elapsed time."""
    ratios = []
    for step in [1, -1] * machine.runs:
        times = [run_at_once(machine, command, machine.events, [way])[0] for way in [PLAIN, flags][::step]]
        plain, other = times[::step]
        ratios.append(other.elapsed_s / plain.elapsed_s)
    return show_change(ratios)


def on_one_core(machine: Machine, command: list[str], flags: list[str]) -> str:
    """The change in processor time. Both runs share a core, so any drift falls on both alike."""
    pinned, ratios = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command], []
    for step in [1, -1] * machine.runs:
        plain, other = run_at_once(machine, pinned, machine.events // 4, [PLAIN, flags][::step])[::step]
        ratios.append(other.processor_s / plain.processor_s)
    return show_change(ratios)


def compare(machine: Machine) -> None:
    """What a checkpoint each second costs, and what an open dashboard does."""
    print_header("Job", "Checkpoints: elapsed", "Page: elapsed", "Page: processor time", "Plain again: processor time")
    for job in machine.chosen(["tumble", "session"]):
        command = [str(machine.binary), "run", str(clicks.script(job))]
        elapsed = [in_turns(machine, command, flags) for flags in [CHECKPOINTS, OPEN_PAGE]]
        print_row(f"`{job}`", *elapsed, *(on_one_core(machine, command, flags) for flags in [OPEN_PAGE, PLAIN]))
