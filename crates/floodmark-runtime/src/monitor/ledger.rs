//! Counts each record of a source once, however many operators find it late.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::Counts;
use crate::position::RecordKey;

/// A record gets all its verdicts while it is in flight, so only the latest need be remembered. This many
/// fill a table of 13 MB. A record whose verdicts are further apart may count twice.
const RECORDS_PER_GENERATION: usize = 450_000;

/// How late an operator has found a row. A record counts under the worst of its verdicts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lateness {
    Accepted,
    Partly,
    Diverted,
    Dropped,
}

impl Lateness {
    pub(super) fn count_in(self, counts: &mut Counts) -> &mut u64 {
        match self {
            Self::Accepted => &mut counts.late_accepted,
            Self::Partly => &mut counts.partly_late,
            Self::Diverted => &mut counts.late_diverted,
            Self::Dropped => &mut counts.late,
        }
    }
}

/// The verdicts on the latest late records of one source, from all workers of a machine.
#[derive(Default)]
pub(crate) struct Ledger {
    recent: HashMap<RecordKey, Lateness, FixedState>,
    older: HashMap<RecordKey, Lateness, FixedState>,
    pub(crate) counts: Counts,
}

impl Ledger {
    pub(super) fn note(&mut self, record: RecordKey, lateness: Lateness) {
        if self.recent.len() == RECORDS_PER_GENERATION {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        let known = self.recent.get(&record).or_else(|| self.older.get(&record)).copied();
        if known < Some(lateness) {
            known.inspect(|milder| *milder.count_in(&mut self.counts) -= 1);
            *lateness.count_in(&mut self.counts) += 1;
            self.recent.insert(record, lateness);
        }
    }
}
