//! Jobs that measure which watermark delay a script's tables need.
//!
//! Each reads one table with a delay of zero, and selects a record's time, its arrival watermark and
//! whether it gets to each operator that could drop it. Nothing is written, and no state is kept.

mod judges;
mod probe;

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_expr::{Expr, Session, TypeKind};
use floodmark_planner::plan::{Table, Watermark};
use floodmark_planner::{Diagnostic, Diagnostics, Environment, Job, analyze_script};
use floodmark_runtime::explain::advice::{Recommendation, interval_literal};
use floodmark_runtime::explain::{Vocabulary, WindowEnds};
use floodmark_runtime::monitor::Report;
use floodmark_runtime::{Graph, Settings};

use self::judges::{Judge, Judges};
use self::probe::Probe;
use crate::{UserAggregates, compile_job};

/// A job to run, and what it will have found.
pub struct Survey {
    pub graph: Graph,
    pub settings: Settings,
    pub findings: Findings,
}

/// What a [`Survey`] collects.
pub struct Findings {
    table: Arc<Table>,
    judges: Vec<Judge>,
    current_delay_ms: Option<i64>,
    probe: Probe,
}

/// A survey of each table with a watermark that the script reads or, if it reads none, declares.
///
/// With `to_present_end`, a topic or watched folder is read as far as it goes now.
pub fn surveys(
    text: &str,
    environment: &Environment,
    to_present_end: bool,
) -> Result<Vec<Survey>, Diagnostics> {
    let mut environment = environment.clone();
    // Advice is about the time contract, under which nothing but the data decides what is late.
    for (key, value) in [
        ("execution.runtime-mode", "streaming"),
        ("floodmark.order", "position"),
        ("table.exec.source.idle-timeout", "0"),
    ] {
        environment.overrides.retain(|(other, _)| other != key);
        environment.overrides.push((key.into(), value.into()));
    }
    environment.runs_nothing = true;
    let (script, mut diagnostics) = analyze_script(text, &environment);
    let mut subjects = BTreeMap::new();
    for job in script.jobs() {
        let Judges { tables, all } = Judges::of(job);
        for table in tables {
            subjects.entry(table.name.clone()).or_insert_with(|| (table, job.clone(), Vec::new()));
        }
        for judge in all {
            subjects.entry(judge.flow.table.name.clone()).and_modify(|(_, _, judges)| judges.push(judge));
        }
    }
    if subjects.is_empty() {
        let job = Job {
            outputs: Vec::new(),
            settings: script.settings,
            session: Session::default(),
            notes: Vec::new(),
        };
        let timed = script.tables.into_iter().filter(|table| table.watermark.is_some());
        subjects.extend(timed.map(|table| (table.name.clone(), (table, job.clone(), Vec::new()))));
    }
    if subjects.is_empty() && !diagnostics.has_errors() {
        let help = "name the time column in CREATE TABLE, with any delay for now: WATERMARK FOR ts AS ts";
        diagnostics.push(Diagnostic::invalid(None, "no table has a watermark to advise on").with_help(help));
    }
    let survey = |(table, job, judges)| Survey::new(table, job, judges, to_present_end, &mut diagnostics);
    let surveys = subjects.into_values().filter_map(survey).collect();
    if diagnostics.has_errors() { Err(diagnostics) } else { Ok(surveys) }
}

impl Survey {
    fn new(
        table: Arc<Table>,
        mut job: Job,
        judges: Vec<Judge>,
        to_present_end: bool,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let watermark = table.watermark.as_ref()?;
        let time = Expr::column(watermark.column, table.columns[watermark.column].column.data_type.clone());
        let mut undelayed = Table::clone(&table);
        undelayed.watermark = Some(Watermark { column: watermark.column, expression: time.clone() });
        read_without_a_trace(&mut undelayed.options, to_present_end);

        let mut probe = Probe::new(if judges.is_empty() {
            vec![Judge::of_any_use(Arc::clone(&table))]
        } else {
            judges.clone()
        });
        let output = probe.output(undelayed, time, &job.session);
        job.outputs =
            vec![output.map_err(|error| diagnostics.push(Diagnostic::from_error(table.span, &error))).ok()?];
        let compiled = compile_job(&job, Graph::default(), &UserAggregates::new(), &mut probe, diagnostics);
        let mut settings = compiled.settings;
        (settings.checkpoint_store, settings.checkpoint_interval) = (None, None);
        settings.observers.push(Arc::new(probe.clone()));
        let current_delay_ms = constant_delay_ms(watermark, &job.session);
        Some(Self {
            graph: compiled.graph,
            settings,
            findings: Findings { table, judges, current_delay_ms, probe },
        })
    }
}

/// Keeps the clock out of the watermarks, and leaves a consumer group's offsets alone.
fn read_without_a_trace(options: &mut BTreeMap<String, String>, to_present_end: bool) {
    const STARTUP: &str = "scan.startup.mode";
    let clock = ["scan.watermark.idle-timeout", "watermark.follow-clock-after"];
    for key in clock.into_iter().chain(["properties.group.id", "properties.enable.auto.commit"]) {
        options.remove(key);
    }
    if to_present_end {
        options.remove("source.monitor-interval");
    }
    let connector = options.get("connector").cloned().unwrap_or_default();
    if connector == "kafka" {
        let startup = options.get(STARTUP).map_or("group-offsets", String::as_str).to_lowercase();
        if startup == "group-offsets" || (startup == "latest-offset" && to_present_end) {
            options.insert(STARTUP.into(), "earliest-offset".into());
        }
    }
    let is_endless = options
        .get("scan.bounded.mode")
        .is_none_or(|mode| ["unbounded", "group-offsets"].contains(&mode.as_str()));
    if connector.ends_with("kafka") && to_present_end && is_endless {
        options.insert("scan.bounded.mode".into(), "latest-offset".into());
    }
}

fn constant_delay_ms(watermark: &Watermark, session: &Session) -> Option<i64> {
    let is_time = |expr: &Expr| expr.as_column() == Some(watermark.column);
    match watermark.expression.as_call() {
        Some(("-", [time, delay])) if is_time(time) && delay.data_type.kind == TypeKind::IntervalMillis => {
            delay.evaluate_constant(session).ok()?.as_int().filter(|&delay_ms| delay_ms >= 0)
        }
        _ => is_time(&watermark.expression).then_some(0),
    }
}

impl Findings {
    /// The advice, from the report of the job that has ended.
    pub fn advise(self, script: &str, report: &Report, keep_percent: f64) -> Recommendation {
        let mut advisor = self.probe.take_advisor();
        for partition in report.nodes.iter().flat_map(|node| &node.activity.partitions) {
            advisor.add_records(&partition.name, &[], &[]);
        }
        let is_exact = !self.judges.is_empty() && self.judges.iter().all(Judge::is_exact);
        let time_column = self.table.watermark.as_ref().map_or(0, |watermark| watermark.column);
        let declaration = self.table.span.and_then(|span| script.get(span.start..)).unwrap_or(script);
        let column = as_written(&self.table.columns[time_column].column.name, declaration);
        let advice = advisor.finish(keep_percent, self.current_delay_ms, is_exact);
        let delay = interval_literal(advice.rounded.delay_ms);
        Recommendation {
            name: self.table.name.clone(),
            vocabulary: Vocabulary::Sql,
            judged_by: self.judges.iter().map(|judge| judge.name).collect(),
            watermark: format!("WATERMARK FOR {column} AS {column} - {delay}"),
            advice,
        }
    }
}

/// A name in backticks if the script has it so, since it may need them.
fn as_written(name: &str, script: &str) -> String {
    let quoted = format!("`{}`", name.replace('`', "``"));
    if script.contains(&quoted) { quoted } else { name.to_owned() }
}

/// Where a job's windows end, for drawing them.
pub fn window_ends(job: &Job) -> WindowEnds {
    let judges: Vec<_> = Judges::of(job).all.into_iter().filter(Judge::has_fixed_windows).collect();
    Box::new(move |table, time| judges.iter().find(|judge| judge.flow.table.name == table)?.first_end(time))
}
