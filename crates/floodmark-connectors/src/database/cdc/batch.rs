//! Gathers one table's changes into a chunk, with their metadata.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, TimestampMillisecondArray};
use floodmark_base::{Result, bail};
use floodmark_expr::{DataType, Evaluator, Expr, Field, RowKind, Rows, SessionContext};
use floodmark_runtime::source::{Chunk, Decoded, SnapshotPart};
use floodmark_time::EpochMillis;

use super::cursor::CdcCursor;
use super::options::Settings;
use crate::database::address::Dialect;
use crate::database::cells::Cells;
use crate::database::decode::Decoder;
use crate::write_cursor;

pub(super) const COMMIT_TIME: &str = "op_ts";

#[derive(Clone, Copy)]
pub(super) enum Metadata {
    Database,
    Schema,
    Table,
    CommitTime,
    RowKind,
}

pub(super) enum Origin {
    Cell(usize),
    /// With its cast to the declared type.
    Metadata(Metadata, Evaluator),
}

impl Metadata {
    pub(super) fn origin(
        key: &str,
        field: &Field,
        dialect: Dialect,
        session: &SessionContext,
    ) -> Result<Origin> {
        let (metadata, data_type) = match key {
            // MySQL's databases are what PostgreSQL calls schemas.
            "database_name" if dialect == Dialect::Postgres => (Self::Database, DataType::STRING),
            "database_name" | "schema_name" => (Self::Schema, DataType::STRING),
            "table_name" => (Self::Table, DataType::STRING),
            "row_kind" => (Self::RowKind, DataType::STRING),
            COMMIT_TIME => (Self::CommitTime, DataType::timestamp_ltz(3)),
            _ => bail!(
                Invalid,
                "the column `{}` asks for the metadata '{key}', but the connector has database_name, schema_name, table_name, op_ts and row_kind",
                field.name
            ),
        };
        Ok(Origin::Metadata(
            metadata,
            Evaluator::new(&Expr::column(0, data_type).cast(&field.data_type)?, session)?,
        ))
    }
}

pub(super) struct Batch {
    pub(super) decoder: Arc<Decoder>,
    pub(super) rows: Cells,
    pub(super) kinds: Vec<RowKind>,
    pub(super) times: Vec<EpochMillis>,
    is_snapshot: bool,
}

impl Batch {
    pub(super) fn new(decoder: Arc<Decoder>) -> Self {
        Self {
            rows: Cells::new(decoder.fields.len()),
            decoder,
            kinds: Vec::new(),
            times: Vec::new(),
            is_snapshot: false,
        }
    }

    /// The rows of a snapshot are from before all time.
    pub(super) fn of_snapshot(decoder: Arc<Decoder>, rows: Cells) -> Self {
        Self {
            decoder,
            kinds: vec![RowKind::Insert; rows.len()],
            times: vec![0; rows.len()],
            rows,
            is_snapshot: true,
        }
    }

    /// Counts its rows in the cursor, which is otherwise past them already.
    pub(super) fn into_chunk(self, settings: &Arc<Settings>, cursor: &mut CdcCursor) -> Result<Chunk> {
        let offsets = cursor.rows..cursor.rows + self.rows.len() as u64;
        let (settings, size_bytes, time) = (Arc::clone(settings), self.rows.size_bytes(), cursor.time);
        cursor.rows = offsets.end;
        let snapshot = self.is_snapshot.then(|| {
            let has_more = cursor.tables.values().any(|table| table.needs_snapshot);
            if has_more { SnapshotPart::MoreFollows } else { SnapshotPart::Last }
        });
        let decode = move || {
            let mut decoded = Decoded::new(self.decode(&settings)?, offsets.collect());
            decoded.progress = (time > 0).then_some(time);
            decoded.snapshot = snapshot;
            Ok(decoded)
        };
        Ok(Chunk { size_bytes, cursor: write_cursor(cursor)?, decode: Box::new(decode) })
    }

    fn metadata(&self, metadata: Metadata, settings: &Settings) -> ArrayRef {
        let repeated = |text: &str| Arc::new(StringArray::new_repeated(text, self.rows.len()));
        match metadata {
            Metadata::Database => repeated(&settings.address.database),
            Metadata::Schema => repeated(&self.decoder.table.schema),
            Metadata::Table => repeated(&self.decoder.table.name),
            Metadata::CommitTime => {
                Arc::new(TimestampMillisecondArray::from(self.times.clone()).with_timezone("+00:00"))
            }
            Metadata::RowKind => {
                Arc::new(StringArray::from_iter_values(self.kinds.iter().map(|kind| kind.symbol())))
            }
        }
    }

    fn decode(self, settings: &Settings) -> Result<Rows> {
        let (cells, len) = (self.decoder.decode(&self.rows)?, self.rows.len());
        let column = |origin: &Origin| match origin {
            Origin::Cell(index) => Ok(Arc::clone(&cells[*index])),
            Origin::Metadata(metadata, cast) => {
                cast.evaluate(Rows::new(vec![self.metadata(*metadata, settings)], len)?.batch())
            }
        };
        Ok(Rows::new(settings.origins.iter().map(column).collect::<Result<_>>()?, len)?
            .with_kinds(self.kinds))
    }
}
