//! One seed: a job that runs under faults, catches up without them, is drained, and is judged.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::Result;
use crate::deployment::Deployment;
use crate::faults::Fault;
use crate::input::Input;
use crate::job::{INPUT, Job, OUTPUT, Place};
use crate::machine::{Machine, Step};
use crate::oracle::Output;
use crate::servers::{Kafka, S3, Server, Servers};

pub(crate) const SCRIPT: &str = "job.sql";
pub(crate) const LOGS: &str = "logs";
const UNDISTURBED: &str = "undisturbed";

const TIME_WITH_FAULTS: Duration = Duration::from_secs(20);
/// How long the job may then take to catch up, and again to end.
const PATIENCE: Duration = Duration::from_mins(3);
const TICK: Duration = Duration::from_millis(100);

/// What all seeds share. Paths and addresses have the same length in every process, since lengths can change a run.
pub(crate) struct Setup {
    pub(crate) launcher: PathBuf,
    pub(crate) binary: PathBuf,
    pub(crate) root: PathBuf,
    /// A loopback address for the cluster, which no other simulation has.
    pub(crate) host: Ipv4Addr,
    is_verbose: bool,
}

impl Setup {
    pub(crate) fn new(binary: &Path, is_verbose: bool) -> Result<Self> {
        // Only one thread runs at a time, and handing over is quickest on one processor.
        let mut processors = CpuSet::new();
        processors.set(sched_getcpu()?)?;
        sched_setaffinity(Pid::from_raw(0), &processors)?;
        let id = std::process::id();
        let [a, b, c] = [id / 10_000, id / 100, id].map(|part| 100 + (part % 100) as u8);
        Ok(Self {
            launcher: std::env::current_exe()?,
            binary: binary
                .canonicalize()
                .map_err(|cause| format!("cannot find {}: {cause}", binary.display()))?,
            // In memory, a sync costs nothing, and a folder lists its files in the order of their making.
            root: format!("/dev/shm/floodmark-simulation-{id:07}").into(),
            host: Ipv4Addr::new(127, a, b, c),
            is_verbose,
        })
    }

    pub(crate) fn keep_files(&self, seed: u64) -> Result<PathBuf> {
        let kept = self.root.with_extension(seed.to_string());
        fs::rename(&self.root, &kept)?;
        Ok(kept)
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

pub(crate) struct Report {
    pub(crate) faults: BTreeMap<Fault, u64>,
    pub(crate) simulated: Duration,
    pub(crate) trace: Vec<Step>,
}

struct Scenario<'a> {
    setup: &'a Setup,
    job: Job,
    machine: Machine,
    input: Input,
    deployment: Deployment<'a>,
}

pub(crate) fn run(setup: &Setup, seed: u64) -> Result<Report> {
    let mut scenario = Scenario::new(setup, Rng::with_seed(seed))?;
    scenario.suffer()?;
    scenario.catch_up()?;
    scenario.drain()?;
    scenario.judge()?;
    let machine = scenario.machine;
    Ok(Report { trace: machine.trace, simulated: machine.world.now, faults: machine.world.faults.counts })
}

impl<'a> Scenario<'a> {
    fn new(setup: &'a Setup, mut rng: Rng) -> Result<Self> {
        let _ = fs::remove_dir_all(&setup.root);
        [INPUT, LOGS].iter().try_for_each(|folder| fs::create_dir_all(setup.root.join(folder)))?;
        let job = Job::random(&mut rng);
        let servers = Servers {
            s3: job.uses(Place::S3).then(|| Server::start(|_| S3::default())).transpose()?,
            kafka: job.uses(Place::Kafka).then(|| Server::start(Kafka::new)).transpose()?,
        };
        fs::write(
            setup.root.join(SCRIPT),
            job.script(servers.kafka.as_ref().map_or(0, |kafka| kafka.port))?,
        )?;
        let machine = Machine::new(rng.fork(), &setup.root, servers, setup.is_verbose)?;
        Ok(Self {
            setup,
            job,
            machine,
            input: Input::new(rng.fork()),
            deployment: Deployment::new(setup, rng),
        })
    }

    fn committed_records(&self) -> Result<u64> {
        Output { folder: &self.setup.root.join(OUTPUT), servers: &self.machine.servers }
            .committed_records(&self.job)
    }

    fn suffer(&mut self) -> Result<()> {
        let mut committed = 0;
        while self.machine.world.now < TIME_WITH_FAULTS {
            if committed < self.input.awaited_records() {
                committed = self.committed_records()?;
            }
            if committed >= self.input.awaited_records() {
                self.input.add_batch(&mut self.machine)?;
            }
            for _ in 0..3 {
                self.deployment.tend(&mut self.machine)?;
                self.machine.run_for(TICK)?;
            }
        }
        Ok(())
    }

    /// It ends with a batch that comes after the last fault, so that the nodes that run now must be at work.
    fn catch_up(&mut self) -> Result<()> {
        self.machine.world.faults.are_on = false;
        self.machine.world.log("the faults stop");
        self.deployment.kill_spares(&mut self.machine);
        let deadline = self.machine.world.now + PATIENCE;
        let mut settled_records = None;
        loop {
            if self.committed_records()? == self.input.records() {
                let state = (self.deployment.settled(), self.input.records());
                if state.0.is_some() && settled_records == Some(state) {
                    return Ok(());
                }
                // A batch is empty if all partitions are quiet, and would not show that these processes work.
                while self.input.records() == state.1 {
                    self.input.add_batch(&mut self.machine)?;
                }
                settled_records = Some((state.0, self.input.records()));
            }
            if self.machine.world.now > deadline {
                let (committed, records) = (self.committed_records()?, self.input.records());
                return Err(format!("no progress: record {committed} of {records} is not committed").into());
            }
            self.deployment.tend(&mut self.machine)?;
            self.machine.run_for(3 * TICK)?;
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.machine.world.log("the job is drained");
        self.deployment.drain(&mut self.machine)?;
        let deadline = self.machine.world.now + PATIENCE;
        while !self.deployment.has_ended() {
            if self.machine.world.now > deadline {
                return Err("the job does not end".into());
            }
            self.machine.run_for(TICK)?;
            self.deployment.reap(&mut self.machine)?;
        }
        Ok(())
    }

    fn judge(&self) -> Result<()> {
        let (root, servers, script) = (&self.setup.root, &self.machine.servers, format!("{UNDISTURBED}.sql"));
        fs::write(root.join(&script), self.job.undisturbed_script(UNDISTURBED)?)?;
        let run = Command::new(&self.setup.binary)
            .args(["run", &script, "--workers=1"])
            .current_dir(root)
            .output()?;
        if !run.status.success() {
            return Err(
                format!("the undisturbed run has failed: {}", String::from_utf8_lossy(&run.stderr)).into()
            );
        }
        let undisturbed = Output { folder: &root.join(UNDISTURBED), servers };
        Output { folder: &root.join(OUTPUT), servers }.compare(&undisturbed, &self.job, self.input.records())
    }
}
