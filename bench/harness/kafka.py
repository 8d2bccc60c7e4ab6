"""The suites that read from Kafka and write to it, on a broker of their own."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template

from . import clicks
from .engines import BENCH, Machine, Measurement, MismatchError, flink, measure, median, print_header, print_row

KAFKA = BENCH / "kafka"
BROKER = BENCH.parent / "scripts" / "kafka"
PORT = int(os.environ.get("FLOODMARK_BENCH_PORT", "19192"))
SERVERS = f"127.0.0.1:{PORT}"
JOBS = {
    "tumble": ("tumble.sql", "at-least-once"),
    "copy": ("copy.sql", "at-least-once"),
    "copy-exactly-once": ("copy.sql", "exactly-once"),
}
WHOLE_TOPIC = "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"
# Kafka Streams writes a window's result again as it grows.
LAST_UPDATES = """(SELECT line FROM topic QUALIFY ROW_NUMBER() OVER (
    PARTITION BY JSON_VALUE(line, '$.window_start'), JSON_VALUE(line, '$.page')
    ORDER BY JSON_VALUE(line, '$.clicks' RETURNING INTEGER) DESC) = 1)"""
EVERY_SECOND = "execution.checkpointing.interval=1s"
LATENCY_SECONDS = 60
# For the broker and the measuring client, whose pauses would count as floodmark's.
STEADY_JVM = "-Xms2g -Xmx2g -XX:+AlwaysPreTouch -XX:+UseG1GC -XX:MaxGCPauseMillis=20"


@contextmanager
def running(command: Sequence[str | Path], folder: Path) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def is_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


@contextmanager
def broker(machine: Machine) -> Iterator[Path]:
    """Runs a broker with no topics, and gives a scratch folder."""
    if is_listening():
        raise SystemExit(f"bench: port {PORT} is taken; set FLOODMARK_BENCH_PORT")
    machine.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=machine.data) as name:
        scratch = Path(name)
        with running(
            ["env", f"KAFKA_JVM_OPTIONS={STEADY_JVM}", BROKER, str(PORT), "--data", "broker"], scratch
        ) as process:
            while not is_listening():
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, BROKER)
                time.sleep(0.2)
            yield scratch


def topic_options(topic: str, format_name: str) -> str:
    return (
        f"'connector' = 'kafka', 'topic' = '{topic}', 'format' = '{format_name}', "
        f"'properties.bootstrap.servers' = '{SERVERS}'"
    )


def run_script(machine: Machine, scratch: Path, script: str) -> str:
    (scratch / "once.sql").write_text(script)
    return measure([machine.binary, "run", "once.sql", "--workers", "1", "--output", "jsonl"], scratch)[1]


def load(machine: Machine, scratch: Path, folder: Path) -> str:
    """Copies each file of a folder to a topic of one partition, and gives the list of those."""
    topics = {f"{folder.name}-{index}": file for index, file in enumerate(sorted(folder.iterdir()))}
    for topic, file in topics.items():
        script = f"""
            CREATE TABLE file (line STRING) WITH ('connector' = 'filesystem', 'path' = '{file}', 'format' = 'raw');
            CREATE TABLE topic (line STRING) WITH ({topic_options(topic, "raw")});
            INSERT INTO topic SELECT line FROM file;"""
        run_script(machine, scratch, script)
    return ";".join(topics)


def digest(machine: Machine, scratch: Path, job: str, topic: str) -> object:
    """The number of committed results and the sum of their hashes."""
    script = f"""
        SET 'execution.runtime-mode' = 'batch';
        CREATE TABLE topic (line STRING) WITH ({topic_options(topic, "raw")}, {WHOLE_TOPIC});
        SELECT COUNT(*) AS messages, SUM(CAST(HASH_CODE(line) AS BIGINT)) AS hashes
        FROM {LAST_UPDATES if job == "tumble" else "topic"};"""
    return json.loads(run_script(machine, scratch, script))["row"]


def write_job(scratch: Path, job: str, topic: str) -> Path:
    file, guarantee = JOBS[job]
    sink = f"""{topic_options(topic, "json")},
        'sink.delivery-guarantee' = '{guarantee}', 'sink.transactional-id-prefix' = '{topic}',
        'properties.transaction.timeout.ms' = '600000', 'properties.batch.size' = '1000000'"""
    template = Template((KAFKA / "clicks.sql").read_text() + (KAFKA / file).read_text())
    (scratch / "job.sql").write_text(template.substitute(servers=SERVERS, sink=sink))
    return scratch / "job.sql"


def run_others(scratch: Path, job: str, events: int) -> dict[str, Measurement]:
    """Flink and Kafka Streams, each by the topic that it has written."""
    settings = [EVERY_SECOND, f"execution.checkpointing.dir={(scratch / 'flink').as_uri()}"]
    streams = [BENCH / "peers" / "kafka-streams", SERVERS, job, f"{job}-streams", str(events)]
    run, output = measure([sys.executable, *map(str, streams)], scratch)
    cpu_seconds, seconds = map(float, output.split()[-2:])
    return {
        f"{job}-flink": flink(write_job(scratch, job, f"{job}-flink"), scratch, settings),
        f"{job}-streams": Measurement(seconds, run.peak_mb, cpu_seconds=cpu_seconds),
    }


def throughput(machine: Machine) -> None:
    """Kafka to Kafka beside Flink and Kafka Streams, with a quarter of the events and a checkpoint each second."""
    events = machine.events // 4
    with broker(machine) as scratch:
        load(machine, scratch, clicks.data(machine, events) / "clicks")
        ratios = ["Ratio", "In processor time"]
        print_header("Job", "floodmark", "Processor time", "Peak MB", "Flink", *ratios, "Kafka Streams", *ratios)
        for job in machine.chosen(JOBS):
            runs = []
            for topic in (f"{job}-{run}" for run in range(machine.runs + 1)):
                flags = ["--checkpoints", topic, "--set", EVERY_SECOND]
                runs.append(machine.floodmark_once(write_job(scratch, job, topic), scratch, flags))
            ours = median(runs[1:])
            cells = [f"{ours.seconds:.2f} s", f"{ours.cpu_seconds:.2f} s", f"{ours.peak_mb:.0f}"]
            for topic, run in run_others(scratch, job, events).items() if machine.with_flink else []:
                digests = [digest(machine, scratch, job, written) for written in (f"{job}-0", topic)]
                if digests[0] != digests[1]:
                    raise MismatchError(f"{job}: floodmark wrote {digests[0]}, and {topic} has {digests[1]}")
                cells += [f"{run.seconds:.1f} s", f"{run.seconds / ours.seconds:.1f}"]
                cells.append(f"{run.cpu_seconds / ours.cpu_seconds:.1f}")
            print_row(f"`{job}`", *cells)


def latency(machine: Machine) -> None:
    """From a window's closing record to its result, at 100,000 events a second."""
    with broker(machine) as scratch:
        (scratch / "job.sql").write_text(Template((KAFKA / "latency.sql").read_text()).substitute(servers=SERVERS))
        jars = measure([BROKER, "--classpath"], scratch)[1].strip()
        java = ["java", *STEADY_JVM.split(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", jars]
        job = [str(machine.binary), "run", "job.sql", "--checkpoints", "state", "--set", EVERY_SECOND]
        with running([*java, KAFKA / "Latency.java", SERVERS, str(LATENCY_SECONDS)], scratch) as client:
            assert client.stdout
            # The client says when it has made the topics.
            client.stdout.readline()
            with running(job, scratch):
                figures = client.stdout.read().split()
            if client.wait() != 0:
                raise subprocess.CalledProcessError(client.returncode, "Latency.java")
    print_header("Results", "Median", "99th percentile", "Maximum")
    print_row(figures[0], *(f"{float(figure):.1f} ms" for figure in figures[1:]))
