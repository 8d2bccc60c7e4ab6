"""Runs what the docs show."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from floodmark._client import binary

ROOT = Path(__file__).parents[2]
LOG_STAMP = re.compile(r"^\S+Z [A-Z]+ ")


def run_command(command, expected, environment):
    """Each expected line must come, in order. A command that is marked so gets a Ctrl-C after the last one before `^C`."""
    wanted = [" ".join(line.split()) for line in expected.splitlines() if line.strip() not in ("", "...")]
    shell = ["bash", "-c", command.replace("--ui 8081", "--ui 0")]
    with subprocess.Popen(
        shell, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        seen = ""
        for line in process.stdout:
            seen += line
            if wanted and re.fullmatch(
                re.escape(wanted[0]).replace(r"\.\.\.", ".*"), " ".join(LOG_STAMP.sub("", line).split())
            ):
                del wanted[0]
            if wanted[:1] == ["^C"]:
                process.send_signal(signal.SIGINT)
                del wanted[0]
    assert not wanted, f"{command} has not printed {wanted[0]!r}:\n{seen}"
    assert process.returncode == ("FAILED" in expected), seen


def test_the_tutorial(project):
    folders = [Path(binary()).parent, Path(sys.executable).parent, os.environ["PATH"]]
    environment = {**os.environ, "PATH": os.pathsep.join(map(str, folders))}
    blocks = re.findall(r"(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    assert len(blocks) > 15
    for name, language, text in blocks:
        if language == "console":
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
                run_command(command, expected, environment)
        elif name:
            project.write(name, text)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_in_python(project, page):
    (project.folder / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        subprocess.run([sys.executable, "-c", block], check=True, timeout=120)


def test_the_wheels_command_runs_the_flights_job(project):
    (project.folder / "examples").symlink_to(ROOT / "examples")
    assert "6,027 read, 5,608 on time, 419 late" in project.run("run", "examples/flights.sql").stderr
