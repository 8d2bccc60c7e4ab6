//! The `datagen` connector: made-up rows, at a steady rate.
//!
//! A value depends only on its column and its row's number, so every run makes the same ones, but
//! for times, which follow the clock.

mod generator;

use std::sync::Arc;

use floodmark_base::options::OptionKind::{Checked, Choice, Duration, Flag, Integer, Text};
use floodmark_base::options::{Direction, OptionGroup, OptionSpec, Options};
use floodmark_base::{Result, bail};
use floodmark_expr::{DataType, Rows, Value, build_array};
use floodmark_planner::plan::{Boundedness, Capabilities};
use floodmark_runtime::source::{Chunk, Decoded, Partition, PartitionReader, Past, Read, Waker};
use floodmark_runtime::{Clock, Context, Source};
use floodmark_time::EpochMillis;
use generator::Generator;

use crate::table::{ConnectorFactory, ScanRequest, TableContext};
use crate::{read_cursor, write_cursor};

const DEFAULT_ROWS_PER_SECOND: u64 = 10_000;
/// What a value is taken to weigh, to turn the bytes that a read may take into rows.
const VALUE_BYTES: usize = 32;

const OPTIONS: OptionGroup = OptionGroup {
    name: "datagen",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new("rows-per-second", Checked(|key, options| rate(key, options).map(drop)), "The rate")
            .default("10000"),
        OptionSpec::new(
            "number-of-rows",
            Checked(|key, options| options.number::<u64>(key).map(drop)),
            "Ends the table after so many",
        ),
        OptionSpec::new(
            "fields.*.kind",
            Choice(&["random", "sequence"]),
            "`sequence` counts, and ends the table",
        )
        .default("random"),
        OptionSpec::new("fields.*.start", Text, "The first number of a sequence"),
        OptionSpec::new("fields.*.end", Text, "Its last number"),
        OptionSpec::new(
            "fields.*.min",
            Text,
            "The least random value. Without it the type's, but zero for fractions.",
        ),
        OptionSpec::new("fields.*.max", Text, "The greatest. Without it the type's."),
        OptionSpec::new(
            "fields.*.length",
            Integer,
            "Up to 100,000. Without it, 100 for text and 3 for collections.",
        ),
        OptionSpec::new("fields.*.var-len", Flag, "Whether text may be shorter").default("false"),
        OptionSpec::new("fields.*.max-past", Duration, "How far a time may lie behind the clock")
            .default("0"),
        OptionSpec::new("fields.*.null-rate", Text, "The share of NULLs, from 0 to 1").default("0"),
    ],
};

pub(crate) struct Datagen;

impl ConnectorFactory for Datagen {
    fn name(&self) -> &'static str {
        "datagen"
    }

    fn direction(&self) -> Direction {
        Direction::Source
    }

    fn options(&self) -> &'static [OptionGroup] {
        &[OPTIONS]
    }

    fn capabilities(&self, options: &Options, of_format: Capabilities) -> Capabilities {
        let is_sequence = |(key, value): (&str, &str)| {
            key.ends_with(".kind") && value.trim().eq_ignore_ascii_case("sequence")
        };
        let ends = options.get("number-of-rows").is_some()
            || options.with_prefix("fields.").into_iter().any(is_sequence);
        Capabilities {
            boundedness: if ends { Boundedness::Bounded } else { Boundedness::Unbounded },
            ..of_format
        }
    }

    fn source(&self, context: TableContext<'_>, scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(DatagenSource::new(context, &scan.columns)?))
    }
}

fn rate(key: &str, options: &Options) -> Result<Option<u64>> {
    options.parsed(key, "a number above zero", |rate| rate.parse().ok().filter(|rate| *rate > 0))
}

#[derive(Clone)]
struct DatagenSource {
    /// Each scanned column's index in the table, its type and its values.
    columns: Arc<[(usize, DataType, Generator)]>,
    rows_per_second: u64,
    total_rows: Option<u64>,
}

impl DatagenSource {
    fn new(context: TableContext<'_>, columns: &[usize]) -> Result<Self> {
        let TableContext { table, options, session, .. } = context;
        let mut all = Vec::new();
        for (index, field) in context.physical_fields() {
            let generator =
                Generator::new(&format!("fields.{}", field.name), &field.data_type, options, session)?;
            all.push((index, field.data_type, generator));
        }
        let shortest_sequence = all.iter().filter_map(|(.., generator)| generator.sequence_len()).min();
        let scanned = columns.iter().map(|index| match all.iter().find(|(physical, ..)| physical == index) {
            Some(column) => Ok(column.clone()),
            None => bail!(
                Invalid,
                "the column `{}` is metadata, but 'datagen' has none",
                table.columns[*index].column.name
            ),
        });
        Ok(Self {
            columns: scanned.collect::<Result<_>>()?,
            rows_per_second: rate("rows-per-second", options)?.unwrap_or(DEFAULT_ROWS_PER_SECOND),
            total_rows: options.number("number-of-rows")?.into_iter().chain(shortest_sequence).min(),
        })
    }

    fn rows(&self, numbers: std::ops::Range<u64>, now: EpochMillis) -> Result<Decoded> {
        let column = |(index, data_type, generator): &(usize, DataType, Generator)| {
            let value = |row: u64| {
                let seed = fastrand::Rng::with_seed(row).u64(..) ^ *index as u64;
                generator.value(
                    row,
                    now,
                    &mut fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..)),
                )
            };
            build_array(data_type, &numbers.clone().map(value).collect::<Vec<Value>>())
        };
        let rows =
            Rows::new(self.columns.iter().map(column).collect::<Result<_>>()?, numbers.clone().count())?;
        Ok(Decoded::new(rows, numbers.collect()))
    }
}

impl Source for DatagenSource {
    fn is_bounded(&self) -> bool {
        self.total_rows.is_some()
    }

    /// Its rows come at a set rate.
    fn is_live(&self) -> bool {
        true
    }

    fn past(&self) -> Past {
        if self.columns.iter().any(|(.., generator)| generator.reads_clock()) {
            Past::Gone
        } else {
            Past::Generated
        }
    }

    fn discover(&self, _context: &Context, _is_first: bool) -> Result<Vec<Partition>> {
        Ok(vec![Partition { name: "datagen".to_owned(), cursor: Vec::new() }])
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        _waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let (first_row, clock) = (read_cursor(&partition.cursor)?, context.clock.clone());
        Ok(Box::new(Reader {
            source: self.clone(),
            keeps_pace: !context.is_replaying,
            started: clock.now(),
            clock,
            first_row,
            next_row: first_row,
        }))
    }
}

struct Reader {
    source: DatagenSource,
    clock: Arc<dyn Clock>,
    keeps_pace: bool,
    started: EpochMillis,
    first_row: u64,
    next_row: u64,
}

impl PartitionReader for Reader {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        let (source, now, start) = (self.source.clone(), self.clock.now(), self.next_row);
        let total_rows = source.total_rows.unwrap_or(u64::MAX);
        if start >= total_rows {
            return Ok(Read::End);
        }
        let elapsed_ms = now.saturating_sub(self.started).max(0) as u64;
        let due = if self.keeps_pace {
            elapsed_ms.saturating_mul(source.rows_per_second) / 1000 + 1
        } else {
            u64::MAX
        };
        let row_bytes = VALUE_BYTES * source.columns.len().max(1);
        let end = self
            .first_row
            .saturating_add(due)
            .min(start + (max_bytes / row_bytes).max(1) as u64)
            .min(total_rows);
        if end <= start {
            return Ok(Read::CaughtUp);
        }
        self.next_row = end;
        let (size_bytes, cursor) = ((end - start) as usize * row_bytes, write_cursor(&end)?);
        Ok(Read::Chunk(Chunk { size_bytes, cursor, decode: Box::new(move || source.rows(start..end, now)) }))
    }
}
