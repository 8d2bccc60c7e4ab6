//! Which queries have written each table of a job, and from where on.
//!
//! To take back what an updating sink has been given, a rebuild must know that. Keeping a copy of the sink's table would cost
//! every job dearly, so a checkpoint keeps the queries instead, and a rebuild runs them again.
//!
//! These structs are a stored format.

use std::collections::BTreeMap;

use floodmark_base::Result;
use floodmark_planner::plan::{Lineage, Plan};
use floodmark_planner::{Definition, Job, Output};
use floodmark_runtime::rebuild::Cut;
use floodmark_state::checkpoint::{Checkpoint, Section};
use serde::{Deserialize, Serialize};

use crate::build::{destination, hash};
use crate::resume::{read_section, section};

const HISTORY: &str = "history";
/// Past this, the second of a table's versions counts as having run from the start of the first.
const MOST_VERSIONS: usize = 16;

/// A script that has run from some point on. Both are known by their hashes, since many tables share them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) definition: u64,
    /// `None` for the job's beginning.
    pub(super) from: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct TableHistory {
    /// Hashes of where its rows go, of what its columns are, and of what decides which rows it gets.
    destination: u64,
    columns: u64,
    rows: u64,
    /// The oldest first.
    versions: Vec<Version>,
}

/// The corrections that a completed rebuild has yet to send.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub(super) tables: Vec<String>,
    /// The [fingerprint](History::fingerprint) of the job that was rebuilt.
    pub(super) job: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    tables: BTreeMap<String, TableHistory>,
    pub(super) definitions: BTreeMap<u64, Definition>,
    pub(super) cuts: BTreeMap<u64, Cut>,
    pub(crate) pending: Option<Pending>,
}

impl History {
    pub(crate) fn of(checkpoint: Option<&Checkpoint>) -> Result<Option<Self>> {
        checkpoint
            .and_then(|checkpoint| checkpoint.sections_named(HISTORY).next())
            .map(read_section)
            .transpose()
    }

    pub(crate) fn section(&self) -> Section {
        section(HISTORY, self)
    }

    /// That of a job which has always been as it is.
    pub(crate) fn present(job: &Job) -> Self {
        let roots = || job.outputs.iter().map(|output| &output.plan);
        let (lineage, exact, definition) = (Lineage::of(roots()), Lineage::exact(roots()), job.definition());
        let mut by_table = BTreeMap::<_, Vec<&Output>>::new();
        job.outputs.iter().for_each(|output| by_table.entry(output.table_name()).or_default().push(output));
        let version = Version { definition: hash(&definition), from: None };
        let table = |(name, outputs): (&str, Vec<&Output>)| {
            let plans = || outputs.iter().map(|output| &output.plan);
            let sorted = |mut hashes: Vec<u64>| {
                hashes.sort_unstable();
                hashes.dedup();
                hash(&hashes)
            };
            let types: Vec<_> = outputs[0].plan.columns.iter().map(|column| &column.data_type.kind).collect();
            let keeps_state =
                |plan: &&std::sync::Arc<Plan>| lineage.state_of(plan).iter().any(|parts| !parts.is_empty());
            let shapes = Plan::inputs_first(plans()).into_iter().filter(keeps_state).map(|plan| plan.shape());
            let history = TableHistory {
                destination: outputs[0].sink.as_deref().map_or(0, destination),
                columns: hash(&(
                    types,
                    sorted(plans().map(|plan| hash(&lineage.columns_of(plan))).collect()),
                )),
                rows: sorted(plans().map(|plan| exact.rows_of(plan)).chain(shapes).collect()),
                versions: vec![version],
            };
            (name.to_owned(), history)
        };
        let tables = by_table.into_iter().map(table).collect();
        Self { tables, definitions: [(version.definition, definition)].into(), ..Self::default() }
    }

    /// It is the same for two scripts that give the same tables.
    pub(super) fn fingerprint(&self) -> u64 {
        hash(&Vec::from_iter(
            self.tables.iter().map(|(name, own)| (name, own.destination, own.columns, own.rows)),
        ))
    }

    /// This present one, as it goes on from a checkpoint that has the history `past`.
    pub(crate) fn after(&self, past: Option<Self>, restored: Option<&Checkpoint>) -> Result<Self> {
        let (Some(mut past), Some(restored)) = (past, restored) else { return Ok(self.clone()) };
        let (mut history, cut) = (self.clone(), Cut::of(restored)?);
        let (from, rebuilt) =
            (hash(&cut), past.pending.take().map(|pending| pending.tables).unwrap_or_default());
        for (name, table) in history.tables.iter_mut().filter(|(name, _)| !rebuilt.contains(name)) {
            let mut present = Version { from: Some(from), ..table.versions[0] };
            let old = past.tables.remove(name).filter(|old| old.destination == table.destination);
            table.versions = match old {
                // Rows with other columns cannot be counted together.
                Some(old) if old.columns != table.columns => {
                    present.from = old.versions[0].from;
                    Vec::new()
                }
                Some(mut old) => {
                    let is_replaced =
                        |last: &mut Version| old.rows == table.rows || last.from == present.from;
                    present.from = old.versions.pop_if(is_replaced).map_or(present.from, |last| last.from);
                    old.versions
                }
                None => Vec::new(),
            };
            table.versions.push(present);
            if table.versions.len() > MOST_VERSIONS {
                table.versions[0].from = table.versions.remove(0).from;
            }
        }
        history.definitions.append(&mut past.definitions);
        history.cuts = past.cuts.into_iter().chain([(from, cut)]).collect();
        let versions = || history.tables.values().flat_map(|table| &table.versions);
        history.definitions.retain(|key, _| versions().any(|version| version.definition == *key));
        history.cuts.retain(|key, _| versions().any(|version| version.from == Some(*key)));
        Ok(history)
    }

    /// The versions that have written a table of the `present` job.
    pub(super) fn versions_of(&self, table: &str, present: &Self) -> &[Version] {
        let is_same = |old: &&TableHistory| {
            present.tables.get(table).is_some_and(|new| new.destination == old.destination)
        };
        self.tables.get(table).filter(is_same).map_or(&[], |old| &old.versions)
    }
}
