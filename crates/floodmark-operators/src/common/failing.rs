//! Rows that fail, but can still be retracted.
//!
//! An updating table passes through states that its user never asked about: a count is 0 before its first row, and an
//! outer join has NULLs before the partner comes. An expression that fails on such a row must not end the job. So the
//! row is held back, which leaves it out of the results, and a note of it goes to one operator of the job. The row's
//! retraction fails in the same way, and cancels the note. A row that stands at the end of the input fails the job.
//! Until then it is counted and reported.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, BooleanArray, StringArray};
use arrow::datatypes::DataType as ArrowType;
use floodmark_base::{AnyBatch, Error, ErrorKind, Result, bail};
use floodmark_expr::{Evaluator, Expr, RowKind, Rows};
use floodmark_runtime::monitor::FailingRows;
use floodmark_runtime::{
    Event, Input, Lineage, Operator, OperatorSpec, Output, Stream, Transform, TransformOutput,
};
use floodmark_state::keyed::StateTable;
use floodmark_state::{Due, HotState, StateWriter, Unsaved, Values, codec};
use floodmark_time::MAX_WATERMARK;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::common::encoding::encode_key;
use crate::common::exchange::RowsExchange;

/// The port on which a transform or an operator emits its [`Notes`]. Those before it are for dropped rows.
pub const PORT: usize = 3;

/// Functions that give a value for any arguments.
const NEVER_FAIL: [&str; 25] = [
    "=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "AND",
    "OR",
    "NOT",
    "BETWEEN",
    "IN",
    "CASE",
    "IF",
    "COALESCE",
    "IFNULL",
    "NULLIF",
    "FIELD",
    "IS NULL",
    "IS NOT NULL",
    "IS TRUE",
    "IS NOT TRUE",
    "IS FALSE",
    "IS NOT FALSE",
    "IS DISTINCT FROM",
    "IS NOT DISTINCT FROM",
];

fn can_fail(expr: &Expr) -> bool {
    expr.any(&mut |part| match part.as_call() {
        Some(("CAST", [from])) if from.data_type.is_integer() && part.data_type.is_integer() => {
            from.data_type.exact_range().end() > part.data_type.exact_range().end()
        }
        call => call.is_some_and(|(name, _)| !NEVER_FAIL.contains(&name)),
    })
}

/// Whether an error is about a row's values, so that another row may do better.
fn is_about_values(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Data | ErrorKind::Function)
}

/// A place in a job where rows that can be retracted may fail.
#[derive(Clone)]
pub struct Site {
    /// A hash of what is computed there, which is the same in every run.
    id: u64,
    /// The columns that decide whether a row fails.
    columns: Vec<usize>,
}

/// The rows of a batch that pass a test, and the notes of the others. Each comes with the indexes of its rows.
pub(crate) struct Sorted {
    pub(crate) passing: (Rows, Vec<u32>),
    pub(crate) failing: (Rows, Vec<u32>),
}

impl Site {
    pub fn new(computation: &str, columns: Vec<usize>) -> Self {
        Self { id: xxh3_64(computation.as_bytes()), columns }
    }

    /// The site of these expressions, if any can fail.
    pub fn of<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Option<Self> {
        let fallible: Vec<_> = expressions.into_iter().filter(|expr| can_fail(expr)).collect();
        let mut columns: Vec<_> = fallible.iter().flat_map(|expr| expr.columns()).collect();
        columns.sort_unstable();
        columns.dedup();
        let texts: Vec<_> = fallible.iter().map(|expr| expr.show(&|column| format!("${column}"))).collect();
        (!fallible.is_empty()).then(|| Self::new(&texts.join(", "), columns))
    }

    /// The same site, with rows told apart by other columns.
    pub fn of_columns(self, columns: Vec<usize>) -> Self {
        Self { columns, ..self }
    }

    /// For [`last_by_key_spec`], a note of each row: its failure, or else that any earlier one is over.
    pub(crate) fn notes_of_all(&self, rows: &Rows, failures: &[(usize, Error)]) -> Result<Rows> {
        let (mut notes, mut failures) = (Notes::default(), failures.iter().peekable());
        for (row, key) in encode_key(rows, &self.columns).iter().enumerate() {
            match failures.next_if(|(failed, _)| *failed == row) {
                Some((_, error)) => notes.push(self, key, RowKind::Insert, error),
                None => notes.cancel(self, key),
            }
        }
        notes.finish()
    }

    /// Sorts out the rows of a batch on which `test` has failed.
    pub(crate) fn sort_out(&self, rows: &Rows, test: &dyn Fn(&Rows) -> Result<()>) -> Result<Sorted> {
        let failures = find(rows, test)?;
        let failing: Vec<_> = failures.iter().map(|(row, _)| *row as u32).collect();
        let passing: Vec<_> =
            (0..rows.len() as u32).filter(|row| failing.binary_search(row).is_err()).collect();
        let (values, mut notes) = (encode_key(&rows.take(&failing)?, &self.columns), Notes::default());
        for ((row, error), values) in failures.iter().zip(values.iter()) {
            notes.push(self, values, rows.kind(*row), error);
        }
        Ok(Sorted { passing: (rows.take(&passing)?, passing), failing: (notes.finish()?, failing) })
    }
}

/// The rows on which `test` fails, in order, with their errors.
pub(crate) fn find(rows: &Rows, test: &dyn Fn(&Rows) -> Result<()>) -> Result<Vec<(usize, Error)>> {
    let mut failures = Vec::new();
    find_failures(rows, 0, test, &mut failures).map(|()| failures)
}

/// Halves a batch that fails, down to the rows that cause it.
fn find_failures(
    rows: &Rows,
    first: usize,
    test: &dyn Fn(&Rows) -> Result<()>,
    failures: &mut Vec<(usize, Error)>,
) -> Result<()> {
    match test(rows) {
        Err(error) if is_about_values(&error) && rows.len() == 1 => failures.push((first, error)),
        Err(error) if is_about_values(&error) && rows.len() > 1 => {
            let half = rows.len() / 2;
            find_failures(&rows.slice(0, half), first, test, failures)?;
            find_failures(&rows.slice(half, rows.len() - half), first + half, test, failures)?;
        }
        outcome => outcome?,
    }
    Ok(())
}

/// The condition of a join.
#[derive(Clone)]
pub(crate) struct Condition {
    pub(crate) evaluator: Evaluator,
    /// `None` if a failure is final.
    pub(crate) site: Option<Site>,
}

/// Which pairs meet a condition. One on which it fails does not.
pub(crate) struct Verdicts {
    pub(crate) matches: BooleanArray,
    /// The notes of the pairs on which it has failed, and their indexes.
    pub(crate) failing: Option<(Rows, Vec<u32>)>,
}

impl Condition {
    pub(crate) fn judge(&self, pairs: &Rows) -> Result<Verdicts> {
        let site = match (self.evaluator.matches(pairs.batch()), &self.site) {
            (Err(_), Some(site)) => site,
            (matches, _) => return Ok(Verdicts { matches: matches?, failing: None }),
        };
        let test = |pairs: &Rows| self.evaluator.matches(pairs.batch()).map(drop);
        let Sorted { passing: (passing, indexes), failing } = site.sort_out(pairs, &test)?;
        let mut matches = vec![false; pairs.len()];
        for index in self.evaluator.matches(passing.batch())?.values().set_indices() {
            matches[indexes[index] as usize] = true;
        }
        Ok(Verdicts { matches: matches.into(), failing: Some(failing) })
    }
}

/// Holds back the rows that fail a test, and passes the others on as they are.
#[derive(Clone)]
pub struct Screen<T> {
    pub site: Site,
    pub test: T,
}

impl<T: Fn(&Rows) -> Result<()>> Transform for Screen<T> {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        let rows: Rows = batch.downcast()?;
        if (self.test)(&rows).is_ok() {
            output.emit(0, rows, Lineage::Same);
            return Ok(());
        }
        let Sorted { passing, failing } = self.site.sort_out(&rows, &self.test)?;
        output.emit(0, passing.0, Lineage::Rows(passing.1));
        output.emit(PORT, failing.0, Lineage::Rows(failing.1));
        Ok(())
    }
}

/// Notes of rows that fail: a hash of each one's site and values, and its error.
#[derive(Default)]
pub(crate) struct Notes {
    hashes: Vec<[u8; 16]>,
    errors: Vec<String>,
    kinds: Vec<RowKind>,
}

impl Notes {
    pub(crate) fn push(&mut self, site: &Site, values: &[u8], kind: RowKind, error: &Error) {
        self.hashes.push(xxh3_128_with_seed(values, site.id).to_le_bytes());
        self.errors.push(error.to_string());
        self.kinds.push(kind);
    }

    /// Cancels the note of a row that had these values.
    pub(crate) fn cancel(&mut self, site: &Site, values: &[u8]) {
        self.hashes.push(xxh3_128_with_seed(values, site.id).to_le_bytes());
        self.errors.push(String::new());
        self.kinds.push(RowKind::Delete);
    }

    pub(crate) fn finish(self) -> Result<Rows> {
        let hashes = Arc::new(BinaryArray::from_iter_values(self.hashes));
        let errors = Arc::new(StringArray::from(self.errors));
        Ok(Rows::new(vec![hashes, errors], self.kinds.len())?.with_kinds(self.kinds))
    }
}

/// Sends an operator's notes on their way.
pub(crate) fn emit(notes: Rows, output: &mut Output) {
    // Their order does not matter, so any cause will do.
    (0..notes.len()).for_each(|_| output.caused_by_clock(PORT));
    output.emit(PORT, notes);
}

/// Adds the operator that takes the notes of a job's transforms and operators.
pub fn held_back_spec(notes: Stream) -> OperatorSpec {
    spec("rows that fail (v1)".to_owned(), notes, false)
}

/// The same for the notes of a table whose changes replace each other by key.
pub fn last_by_key_spec(table: &str, notes: Stream) -> OperatorSpec {
    spec(format!("keys of {table} that fail (v1)"), notes, true)
}

fn spec(state_name: String, notes: Stream, last_note_stands: bool) -> OperatorSpec {
    let exchange = RowsExchange::by_encoded_key(vec![ArrowType::Binary, ArrowType::Utf8]);
    let spec = OperatorSpec::new(state_name, move |_| {
        Ok(Box::new(HeldBack { last_note_stands, ..HeldBack::default() }))
    });
    spec.input(notes, exchange).in_arrival_order().auxiliary()
}

#[derive(Default)]
struct HeldBack {
    /// Whether a note replaces the earlier ones, rather than adding to them.
    last_note_stands: bool,
    /// By its hash, how often a row stands, and its error. A retraction may have come first.
    rows: StateTable<(i64, String)>,
    standing: u64,
    error_bytes: usize,
}

impl HeldBack {
    fn count(&mut self, hash: &[u8], times: i64, error: &str) {
        let slot = self.rows.slot(hash);
        let (count, kept_error) = &mut self.rows[slot];
        self.standing -= (*count).max(0).cast_unsigned();
        *count += times;
        self.standing += (*count).max(0).cast_unsigned();
        if times > 0 {
            self.error_bytes = self.error_bytes + error.len() - kept_error.len();
            error.clone_into(kept_error);
        }
        if *count == 0 {
            self.error_bytes -= self.rows.remove(slot).1.len();
        }
    }

    fn errors(&self) -> impl Iterator<Item = &String> {
        self.rows.iter().filter(|(_, _, (count, _))| *count > 0).map(|(_, _, (_, error))| error)
    }
}

impl Operator for HeldBack {
    fn process(&mut self, mut input: Input<'_>, _: &mut Output) -> Result<()> {
        if let Some(notes) = input.take::<Rows>(0)? {
            let (hashes, errors) = (notes.column(0).as_binary::<i32>(), notes.column(1).as_string::<i32>());
            for row in 0..notes.len() {
                let (hash, is_addition) = (hashes.value(row), notes.kind(row).is_addition());
                if !self.last_note_stands || is_addition == self.rows.find(hash).is_none() {
                    self.count(hash, if is_addition { 1 } else { -1 }, errors.value(row));
                }
            }
        }
        if input.events.contains(&Event::Watermark(MAX_WATERMARK))
            && let Some(error) = self.errors().min()
        {
            bail!(Data, "{error}");
        }
        Ok(())
    }

    fn failing_rows(&self) -> Option<FailingRows> {
        Some(FailingRows { rows: self.standing, error: self.errors().next()?.clone() })
    }
}

impl HotState for HeldBack {
    fn save(&mut self, writer: &mut StateWriter) -> Result<()> {
        self.rows.save(writer, |_, hash, row, out| codec::write(&(hash, row), out).map(|()| Due::NEVER))
    }

    fn load(&mut self, values: &Values) -> Result<()> {
        let mut bytes = values.bytes();
        while !bytes.is_empty() {
            let (hash, (times, error)) = codec::read(&mut bytes)?;
            self.count(hash, times, error);
            self.rows.find(hash).into_iter().for_each(|slot| self.rows.mark_loaded(slot, values.origin));
        }
        Ok(())
    }

    fn unsaved(&self) -> Unsaved {
        self.rows.unsaved()
    }

    fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.error_bytes
    }

    /// It is only there to show whether a checkpoint has any such rows.
    fn save_common(&self, out: &mut Vec<u8>) -> Result<()> {
        if self.rows.is_empty() { Ok(()) } else { codec::write(&self.standing, out) }
    }

    /// The rows are shown for as long as they fail.
    fn can_spill(&self) -> bool {
        false
    }
}
