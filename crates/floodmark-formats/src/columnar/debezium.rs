//! The `debezium-json` format: change events, decoded as JSON and then taken apart into rows.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, interleave, take};
use arrow::error::ArrowError;
use floodmark_expr::{DataType, Field};
use floodmark_runtime::{Result, error};

use super::Spec;
use super::{Column, Columns};
use crate::Decoded;
use crate::fault::{Excerpt, Fault, Parsed};
use crate::format::OptionKeys;
use crate::json::Envelope;

/// What a row does to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

/// The places of an event's fields.
const BEFORE: usize = 0;
const AFTER: usize = 1;
const OP: usize = 2;
const TS_MS: usize = 3;
const SOURCE: usize = 4;

/// Flink's metadata keys, each with its place: a field of the event, and of its `source`.
const METADATA: [(&str, usize, Option<usize>); 5] = [
    ("ingestion-timestamp", TS_MS, None),
    ("source.timestamp", SOURCE, Some(0)),
    ("source.database", SOURCE, Some(1)),
    ("source.schema", SOURCE, Some(2)),
    ("source.table", SOURCE, Some(3)),
];

pub(super) fn metadata_type(key: &str) -> Option<DataType> {
    let (key, ..) = METADATA.iter().find(|(known, ..)| *known == key)?;
    Some(if key.ends_with("timestamp") { DataType::timestamp_ltz(3) } else { DataType::STRING })
}

/// The rows that an operation gives, and the side of the event that each comes from.
fn changes_of(op: &[u8]) -> Option<&'static [(Change, usize)]> {
    Some(match op {
        b"c" | b"r" => &[(Change::Insert, AFTER)],
        b"u" => &[(Change::UpdateBefore, BEFORE), (Change::UpdateAfter, AFTER)],
        b"d" => &[(Change::Delete, BEFORE)],
        _ => return None,
    })
}

pub(super) struct Debezium {
    envelope: Envelope,
    metadata: Vec<(&'static str, usize, Option<usize>)>,
}

impl Debezium {
    pub(super) fn new(envelope: Envelope, keys: &[&str]) -> Result<Self> {
        let find = |key: &&str| {
            let found = METADATA.into_iter().find(|(known, ..)| known == key);
            found.ok_or_else(|| error!(Unsupported, "the format 'debezium-json' has no metadata '{key}'"))
        };
        Ok(Self { envelope, metadata: keys.iter().map(find).collect::<Result<_>>()? })
    }

    /// The type of a record whose rows are of type `row`.
    pub(super) fn event_type(&self, row: &DataType) -> DataType {
        let text = |name| Field::new(name, DataType::STRING);
        let millis = Field::new("ts_ms", DataType::BIGINT);
        let mut fields =
            vec![Field::new("before", row.clone()), Field::new("after", row.clone()), text("op")];
        if !self.metadata.is_empty() {
            let source = DataType::row([millis.clone(), text("db"), text("schema"), text("table")]);
            fields.extend([millis, Field::new("source", source)]);
        }
        match self.envelope {
            Envelope::Bare => DataType::row(fields),
            Envelope::WithSchema => DataType::row([Field::new("payload", DataType::row(fields))]),
        }
    }

    /// The `before` and `after` of an [`Self::event_type`].
    pub(super) fn rows_of<'a>(&self, record: &'a mut Spec) -> &'a mut [Spec] {
        let event = if self.envelope == Envelope::Bare { record } else { &mut record.children[0] };
        &mut event.children[..OP]
    }

    /// Checks that the last record is an event with the rows that its operation needs.
    pub(super) fn check(&self, record: &Column<'_>, keys: &OptionKeys, at: usize) -> Parsed<()> {
        let event =
            if self.envelope == Envelope::Bare { &record.children } else { &record.children[0].children };
        if event[OP].last_is_null() {
            let (key, has_schema) = (keys.of("schema-include"), self.envelope == Envelope::Bare);
            return Err(Fault::new(
                at,
                format_args!("the event has no `op`; should '{key}' be '{has_schema}'?"),
            ));
        }
        let op = event[OP].text(record.len() - 1);
        let Some(changes) = changes_of(op) else {
            return Err(Fault::new(
                at,
                format_args!("`op` is '{}', but it must be c, r, u or d", Excerpt(op)),
            ));
        };
        match changes.iter().find(|(_, side)| event[*side].last_is_null()) {
            Some((_, BEFORE)) => Err(Fault::new(
                at,
                "the event has no `before`; in PostgreSQL, give the table REPLICA IDENTITY FULL",
            )),
            Some(_) => Err(Fault::new(at, "the event has no `after`")),
            None => changes.iter().try_for_each(|(_, side)| event[*side].check_not_null(at)),
        }
    }

    pub(super) fn to_changes(&self, events: Decoded<Column<'_>>) -> Decoded<Columns> {
        let (mut kinds, mut rows) = (Vec::new(), Vec::new());
        let mut decoded = events.map(|mut record| {
            let event = if self.envelope == Envelope::Bare { record } else { record.children.remove(0) };
            for index in 0..event.len() {
                for (kind, side) in changes_of(event.children[OP].text(index)).unwrap_or_default() {
                    kinds.push(*kind);
                    rows.push((*side, index));
                }
            }
            let arrays = self.gather(&event.finish_children(), &rows).expect("both sides have one type");
            Columns { arrays, len: rows.len(), kinds: Some(kinds) }
        });
        decoded.origins = rows.iter().map(|(_, event)| decoded.origins[*event]).collect();
        decoded
    }

    fn gather(&self, event: &[ArrayRef], rows: &[(usize, usize)]) -> Result<Vec<ArrayRef>, ArrowError> {
        let sides = event[BEFORE].as_struct().columns().iter().zip(event[AFTER].as_struct().columns());
        let columns = sides.map(|(before, after)| interleave(&[before.as_ref(), after.as_ref()], rows));
        let events: UInt32Array = rows.iter().map(|(_, event)| *event as u32).collect();
        let metadata = self.metadata.iter().map(|(key, field, part)| {
            let values = take(
                part.map_or(&event[*field], |part| event[*field].as_struct().column(part)),
                &events,
                None,
            )?;
            cast(&values, &metadata_type(key).map_or(values.data_type().clone(), |known| known.to_arrow()))
        });
        columns.chain(metadata).collect()
    }
}
