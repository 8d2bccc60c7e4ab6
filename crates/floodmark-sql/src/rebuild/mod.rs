//! Takes a job through the runs of a [rebuild](floodmark_runtime::rebuild).
//!
//! Each run has a graph of its own. The first replays are of the queries as they were, one version after the other, to find
//! what the updating sinks hold. The last is of the job as it is.

mod history;

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_base::{Result, bail, error};
use floodmark_planner::plan::Table;
use floodmark_planner::{Definition, Environment, Job as Plan, Output};
use floodmark_runtime::rebuild::{self, Checksums, Cut, Replay, ReplayProgress, Scope, Step};
use floodmark_runtime::{Job, Outcome, Settings};
use floodmark_state::checkpoint::{Checkpoint, CheckpointStore, StoreClient};
use floodmark_state::store::lease::{Lease, Release};
pub(crate) use history::History;
use history::{Pending, Version};

use crate::build::{Purpose, Stage, checksum_of, hash};
use crate::resume::first_error;
use crate::{CompiledJob, Host, Session};

/// What to do if a source no longer has all that the job has read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gaps {
    Refuse,
    Accept,
}

/// What may be done to a checkpoint before a job goes on from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preparation {
    /// For a machine that is not the job's only one.
    None,
    /// Sends the corrections that an earlier rebuild has left.
    Corrections,
    /// That, and then computes the state that the job lacks.
    Rebuild(Gaps),
}

/// One run of a rebuild, for the user.
pub struct RebuildStep {
    /// Such as `computing the new state`.
    pub task: String,
    /// For a replay: the records that it has read before this run, and those that it reads in all, if that is known.
    pub records: Option<(u64, Option<u64>)>,
}

/// The program around a rebuild.
pub trait RebuildHost: Host {
    fn notice(&mut self, text: &str);

    /// Whom the checkpoint location tells of trouble between the runs.
    fn store_client(&self) -> Option<Arc<dyn StoreClient>> {
        None
    }

    /// Completes the settings of a run.
    fn configure(&mut self, _settings: &mut Settings) {}

    /// Runs a job to its end, unless it is told to stop.
    fn run(&mut self, job: Job, step: &RebuildStep) -> Result<Outcome>;
}

/// A replay, before its graph is made.
struct PlannedReplay {
    plan: Plan,
    replay: Arc<Replay>,
    task: String,
}

/// All that a rebuild from one checkpoint will do.
struct Rebuild {
    base: Arc<Checkpoint>,
    /// The job, in the layouts of that checkpoint.
    plan: Plan,
    scope: Scope,
    history: History,
    replays: Vec<PlannedReplay>,
}

struct Driver<'a> {
    session: &'a Session,
    job: &'a CompiledJob,
    present: History,
    store: Arc<dyn CheckpointStore>,
    host: &'a mut dyn RebuildHost,
}

impl Session {
    /// Like [`resume`](Self::resume), after it has prepared the checkpoint. `None` if that was stopped.
    pub fn prepare(
        &self,
        job: CompiledJob,
        preparation: Preparation,
        host: &mut dyn RebuildHost,
    ) -> Result<Option<CompiledJob>> {
        let Some(store) = job.open_store()? else {
            if matches!(preparation, Preparation::Rebuild(_)) {
                bail!(
                    Invalid,
                    "--rebuild needs the job's checkpoints; give their location with --checkpoints"
                );
            }
            return Ok(Some(job));
        };
        host.store_client().into_iter().for_each(|client| store.attach(client));
        let mut driver =
            Driver { session: self, job: &job, present: History::present(&job.job), store, host };
        let mut latest =
            if preparation == Preparation::None { driver.store.peek()? } else { driver.correct_sinks()? };
        if let Preparation::Rebuild(gaps) = preparation
            && let Some(base) = latest
        {
            if !driver.rebuild(base, gaps)? {
                return Ok(None);
            }
            latest = driver.store.peek()?;
        }
        self.resume_from(job, latest.as_ref(), host).map(Some)
    }
}

impl Driver<'_> {
    fn arranged(&self, plan: &Plan, checkpoint: Option<&Checkpoint>) -> Result<Plan> {
        Ok(self.session.rearranged(plan, checkpoint)?.unwrap_or_else(|| plan.clone()))
    }

    fn compile(
        &mut self,
        purpose: Purpose,
        plan: &Plan,
        complete: impl FnOnce(&mut Settings),
    ) -> Result<Job> {
        let CompiledJob { graph, mut settings, .. } =
            self.session.recompile(purpose, plan, self.job.number, self.host)?;
        self.host.configure(&mut settings);
        complete(&mut settings);
        Job::new(graph, settings)
    }

    /// The queries that wrote some tables in an earlier version, over the tables' present options.
    fn plan_as_it_was(&self, history: &History, version: Version, tables: &[String]) -> Result<Plan> {
        let lost = || error!(Checkpoint, "the checkpoint lacks the query that wrote {}", tables.join(", "));
        let (job, definition) =
            (&self.job.job, history.definitions.get(&version.definition).ok_or_else(lost)?);
        let present = |name: &str| -> Option<&Table> {
            let used = job.outputs.iter().flat_map(|output| output.sources().chain(output.sink.as_deref()));
            used.chain(self.session.tables().iter().rev().map(Arc::as_ref)).find(|table| table.name == name)
        };
        let others = job.settings.iter().filter(|(key, _)| !Definition::holds_setting(key));
        let others = others.map(|(key, setting)| (key.to_owned(), setting.value.clone()));
        let overrides = others.chain(definition.settings.iter().cloned()).collect();
        let environment =
            Environment { overrides, runs_nothing: true, ..self.session.planner.environment.clone() };
        let (script, diagnostics) =
            floodmark_planner::Session::new(environment).plan(&definition.script(tables, present));
        let writes_them = |plan: &&Plan| {
            plan.outputs.iter().any(|output| tables.iter().any(|own| own == output.table_name()))
        };
        let Some(plan) = script.jobs().find(writes_them) else {
            return Err(first_error(&diagnostics).err().unwrap_or_else(lost).at(as_it_was(tables)));
        };
        let sources = || plan.outputs.iter().flat_map(Output::sources);
        if let Some(dropped) = sources().find(|table| table.dropped_from.is_some()) {
            bail!(
                Unsupported,
                "a rebuild cannot take back the rows that {0} has been given from {1}; give {0} a new path, topic or \
                 table, which --rebuild then fills",
                tables.join(", "),
                dropped.name
            );
        }
        if let Some(gone) = sources().find(|table| table.options.is_empty()) {
            bail!(
                Invalid,
                "to take back what {} has been given, the rebuild must read {} once more; keep its CREATE TABLE in \
                 the script until then",
                tables.join(", "),
                gone.name
            );
        }
        Ok(plan.clone())
    }

    fn purpose(&self, stage: Stage, history: &History, tables: &[String]) -> Result<Purpose> {
        let mut purpose = Purpose { stage: Some(stage), ..Purpose::default() };
        let output_of =
            |plan: &Plan, table: &str| plan.outputs.iter().find(|own| own.table_name() == table).cloned();
        for table in tables {
            let last = history.versions_of(table, &self.present).last().filter(|_| stage == Stage::Delete);
            let old = last
                .map(|&last| self.plan_as_it_was(history, last, std::slice::from_ref(table)))
                .transpose()?;
            let old = old.and_then(|old| output_of(&old, table));
            purpose.tables.extend(output_of(&self.job.job, table).map(|own| (table.clone(), (own, old))));
        }
        Ok(purpose)
    }

    /// `None` if there is nothing to do.
    fn plan(&mut self, base: Checkpoint, gaps: Gaps) -> Result<Option<Rebuild>> {
        let plan = self.arranged(&self.job.job, Some(&base))?;
        let Some(scope) = Scope::of(&self.compile(Purpose::default(), &plan, |_| {})?, &base)? else {
            return Ok(None);
        };
        let history = History::of(Some(&base))?.unwrap_or_default();
        let (cut, base) = (Cut::of(&base)?, Arc::new(base));
        let identity = hash(&(&cut, &history, self.job.job.definition(), gaps == Gaps::Accept));

        // Tables with one history are replayed together, but a SELECT may not run beside an INSERT.
        let mut groups = BTreeMap::<_, Vec<String>>::new();
        for table in &scope.tables {
            let is_select =
                plan.outputs.iter().any(|output| output.sink.is_none() && output.table_name() == table);
            groups
                .entry((history.versions_of(table, &self.present), is_select))
                .or_default()
                .push(table.clone());
        }
        let mut replays = Vec::new();
        let mut add = |plan, task, from: Option<&Cut>, until: &Cut, scope, continues| {
            let (base, from, until, number) =
                (Arc::clone(&base), from.cloned(), until.clone(), replays.len());
            let accepts_gaps = gaps == Gaps::Accept;
            let replay =
                Replay { base, from, until, scope, accepts_gaps, rebuild: identity, number, continues };
            replays.push(PlannedReplay { plan, replay: Arc::new(replay), task });
        };
        for ((versions, _), tables) in groups {
            let start = |version: Option<&Version>| history.cuts.get(&version?.from?);
            for (index, version) in versions.iter().enumerate() {
                let task = format!("finding what {} has been given", tables.join(", "));
                let (plan, until) =
                    (self.plan_as_it_was(&history, *version, &tables)?, start(versions.get(index + 1)));
                add(plan, task, start(Some(version)), until.unwrap_or(&cut), None, index > 0);
            }
        }
        if scope.needs_replay() {
            add(plan.clone(), "computing the new state".to_owned(), None, &cut, Some(scope.clone()), false);
        }
        Ok(Some(Rebuild { base, plan, scope, history, replays }))
    }

    /// `staged` is the checkpoint that it will start from.
    fn replay_job(
        &mut self,
        rebuild: &Rebuild,
        planned: &PlannedReplay,
        staged: Option<&Checkpoint>,
    ) -> Result<Job> {
        let (tables, staging) = (Vec::from_iter(rebuild.scope.tables.iter().cloned()), self.store.staging()?);
        let is_old = planned.replay.scope.is_none();
        let plan = self.arranged(&planned.plan, staged.filter(|_| planned.replay.continues))?;
        let purpose = self.purpose(
            if is_old { Stage::ReplayOld } else { Stage::ReplayNew },
            &rebuild.history,
            &tables,
        )?;
        let job = self.compile(purpose, &plan, |settings| {
            (settings.checkpoint_store, settings.ignore_unclaimed_state) = (Some(staging), true);
            settings.rebuild_step = Some(Step::Replay(Arc::clone(&planned.replay)));
        });
        job.map_err(|error| if is_old { error.at(as_it_was(&tables)) } else { error })
    }

    fn rebuild(&mut self, latest: Checkpoint, gaps: Gaps) -> Result<bool> {
        let Some(trial) = self.plan(latest, gaps)? else {
            self.host.notice("there is nothing to rebuild");
            return self.store.clear_staging().map(|()| true);
        };
        // Whatever can be known to fail must not end a run that is still at work.
        for planned in &trial.replays {
            self.replay_job(&trial, planned, None)?.check_for_rebuild()?;
        }
        for stage in [Stage::Delete, Stage::Add] {
            let purpose =
                self.purpose(stage, &trial.history, &Vec::from_iter(trial.scope.tables.iter().cloned()))?;
            self.compile(purpose, &trial.plan, |_| {})?.check_for_rebuild()?;
        }

        let claim = self.store.claim()?;
        // The job is paused on purpose, which a standby must not take for its death.
        if let Some((location, client)) = self.store.location().zip(self.host.store_client()) {
            Lease::take(location, 0, "", &client)?.release(Release::Stopped)?;
        }
        claim.notice.iter().for_each(|notice| self.host.notice(notice));
        let Some(rebuild) = claim.latest.map_or(Ok(None), |base| self.plan(base, gaps))? else {
            return Ok(true);
        };
        rebuild.scope.notices.iter().for_each(|notice| self.host.notice(notice));
        let mut staged = match self.store.staging()?.peek() {
            // What is damaged there is computed again.
            Err(error) if error.kind() == floodmark_base::ErrorKind::Checkpoint => None,
            staged => staged?,
        };
        for planned in &rebuild.replays {
            if !self.replay(&rebuild, planned, &mut staged)? {
                self.host.notice("the rebuild is not complete; the same command goes on with it");
                return Ok(false);
            }
        }
        let Rebuild { base, plan, scope, mut history, replays } = rebuild;
        let staged = staged.filter(|_| !replays.is_empty());
        self.check_old_tables(&scope, &history, &base, staged.as_ref())?;
        history.pending =
            Some(Pending { tables: scope.tables.iter().cloned().collect(), job: self.present.fingerprint() });
        let job = self.compile(Purpose::default(), &plan, |_| {})?;
        rebuild::publish(
            self.store.as_ref(),
            &job,
            &scope,
            Checkpoint::clone(&base),
            staged,
            history.section(),
        )?;
        self.correct_sinks()?;
        self.host.notice("the rebuild is complete");
        Ok(true)
    }

    /// Fails if the old queries have given other rows now than they did then.
    fn check_old_tables(
        &self,
        scope: &Scope,
        history: &History,
        base: &Checkpoint,
        staged: Option<&Checkpoint>,
    ) -> Result<()> {
        let Some((written, found)) = Checksums::of(Some(base))?.zip(Checksums::of(staged)?) else {
            return Ok(());
        };
        let is_corrected =
            |name: &str| scope.tables.contains(name) && !history.versions_of(name, &self.present).is_empty();
        for output in self.job.job.outputs.iter().filter(|output| is_corrected(output.table_name())) {
            if checksum_of(output).is_some_and(|own| written.get(own.table) != found.get(own.table)) {
                bail!(
                    IncompatibleState,
                    "the rebuild cannot take back the rows that {0} has been given, since the old query gives others now: records \
                     are gone, state was given up, or results went by the clock or by when a file or an idle partition's records came. The job's state and output are as they were.\nGive {0} a \
                     new path or topic, which --rebuild then fills with the whole new table.",
                    output.table_name()
                );
            }
        }
        Ok(())
    }

    /// Runs a replay unless `staged` is past it, and tells whether it is complete.
    fn replay(
        &mut self,
        rebuild: &Rebuild,
        planned: &PlannedReplay,
        staged: &mut Option<Checkpoint>,
    ) -> Result<bool> {
        let replay = &planned.replay;
        let progress = |staged: &Option<Checkpoint>| -> Result<_> {
            let progress = staged.as_ref().map(ReplayProgress::of).transpose()?.flatten();
            Ok(progress.filter(|progress| progress.rebuild == replay.rebuild))
        };
        let is_past =
            |progress: &ReplayProgress| (progress.number, progress.is_complete) > (replay.number, false);
        let read_before = match progress(staged)? {
            Some(progress) if is_past(&progress) => return Ok(true),
            Some(progress) if progress.number == replay.number => progress.records,
            Some(_) => 0,
            None => {
                *staged = None;
                self.store.clear_staging().map(|()| 0)?
            }
        };
        let job = self.replay_job(rebuild, planned, staged.as_ref())?;
        let task = format!("step {} of {}, {}", replay.number + 1, rebuild.replays.len(), planned.task);
        let step = RebuildStep { task, records: Some((read_before, replay.records(&job))) };
        self.host.run(job, &step)?;
        *staged = self.store.staging()?.peek()?;
        Ok(progress(staged)?.as_ref().is_some_and(is_past))
    }

    /// Sends any corrections that the newest checkpoint holds, and returns the newest after that.
    fn correct_sinks(&mut self) -> Result<Option<Checkpoint>> {
        let latest = self.store.peek()?;
        let history = History::of(latest.as_ref())?.unwrap_or_default();
        let Some(Pending { tables, job }) = &history.pending else { return Ok(latest) };
        if *job != self.present.fingerprint() {
            bail!(
                IncompatibleState,
                "the checkpoint has been rebuilt for another script, whose sinks are not corrected yet; run that \
                 script once first"
            );
        }
        self.store.clear_staging()?;
        let plan = self.arranged(&self.job.job, latest.as_ref())?;
        let has_old_rows = tables.iter().any(|table| !history.versions_of(table, &self.present).is_empty());
        for (stage, task) in [(Stage::Delete, "deleting old rows"), (Stage::Add, "writing new rows")] {
            if stage == Stage::Delete && !has_old_rows {
                continue;
            }
            let (purpose, present) = (self.purpose(stage, &history, tables)?, self.present.clone());
            let job = self.compile(purpose, &plan, |settings| {
                settings.rebuild_step = Some(Step::Correct);
                settings.annotate = Some(Arc::new(move |restored| {
                    let history = History::of(restored)?;
                    let history = if stage == Stage::Add {
                        present.after(history, restored)?
                    } else {
                        history.unwrap_or_default()
                    };
                    Ok(history.section())
                }));
            })?;
            let task = if tables.is_empty() {
                "storing the new state".to_owned()
            } else {
                format!("{task} of {}", tables.join(", "))
            };
            if self.host.run(job, &RebuildStep { task, records: None })? == Outcome::Cancelled {
                bail!(
                    Io,
                    "the rebuild was cancelled while it corrected the sinks; a rerun goes on with that"
                );
            }
        }
        self.store.peek()
    }
}

fn as_it_was(tables: &[String]) -> String {
    format!("cannot run the query that has written {} so far", tables.join(", "))
}
