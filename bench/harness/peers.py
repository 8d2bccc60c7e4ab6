"""The click jobs beside Pathway and Bytewax, which run in a virtual environment of their own."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import clicks
from .engines import BENCH, Machine, measure, print_header, print_row

PEERS = BENCH / "peers"
# The peers are slow, and Pathway keeps every row.
CLICKS_PER_EVENT = 100
# Bytewax has no interval join.
NOT_EXPRESSED = {("Bytewax", "interval-join")}


def python(machine: Machine) -> Path:
    environment = machine.data / "peers"
    if not (environment / "requirements.txt").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        install: list[str | Path] = ["install", "--quiet", "--requirement", PEERS / "requirements.txt"]
        subprocess.run([environment / "bin" / "pip", *install], check=True, stdout=sys.stderr)
        shutil.copy(PEERS / "requirements.txt", environment)
    return environment / "bin" / "python"


def run_peer(machine: Machine, engine: str, job: str, folder: Path, rows: str) -> float:
    """Pathway's time is without its start. Bytewax gets a process for each core, since one runs on one."""
    cores = str(os.cpu_count())
    if engine == "Pathway":
        command: list[str | Path] = ["env", f"PATHWAY_THREADS={cores}", python(machine), PEERS / "pathway_jobs.py"]
        return float(measure([*command, job, rows], folder)[1].split()[-1])
    flow = f"{PEERS / 'bytewax_jobs.py'}:build('{job}', '{rows}')"
    return measure([python(machine), "-m", "bytewax.testing", flow, "-p", cores], folder)[0].seconds


def compare(machine: Machine) -> None:
    """The click jobs beside Pathway and Bytewax, over a hundredth of the clicks, with the rows written as CSV."""
    folder = clicks.data(machine, machine.events // CLICKS_PER_EVENT)
    print_header("Job", "floodmark", "Pathway", "Ratio", "Bytewax", "Ratio")
    for job in machine.chosen(clicks.JOBS):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            ours = machine.floodmark(clicks.writing_to(f"{name}/floodmark", job, Path(name)), folder)
            cells = []
            for engine in ["Pathway", "Bytewax"]:
                if (engine, job) in NOT_EXPRESSED:
                    cells += ["", ""]
                    continue
                Path(name, engine).mkdir()
                seconds = run_peer(machine, engine, job, folder, f"{name}/{engine}")
                clicks.compare_rows(job, engine, folder, f"{name}/{engine}")
                cells += [f"{seconds:.1f} s", f"{seconds / ours.seconds:.0f}"]
        print_row(f"`{job}`", f"{ours.seconds:.2f} s", *cells)
