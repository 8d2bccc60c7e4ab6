//! Writes Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use floodmark_base::{Error, Result, error};
use floodmark_expr::{Field, TimeZone, arrow_error};
use parquet::arrow::ArrowWriter;

use super::{ParquetOptions, timestamps};

/// Writes one Parquet file, which can be read only after [`ParquetWriter::finish`].
pub struct ParquetWriter<W: Write + Send> {
    pub(super) writer: ArrowWriter<W>,
    schema: SchemaRef,
    options: ParquetOptions,
    zone: TimeZone,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, fields: &[Field], options: ParquetOptions) -> Result<Self> {
        let stored_field = |field: &Field| -> Result<ArrowField> {
            let field = field.to_arrow();
            let example = stored(&new_empty_array(field.data_type()), field.name(), &options, TimeZone::UTC)?;
            Ok(field.with_data_type(example.data_type().clone()))
        };
        let schema = Arc::new(Schema::new(fields.iter().map(stored_field).collect::<Result<Vec<_>>>()?));
        let writer = ArrowWriter::try_new(out, schema.clone(), Some(options.properties.clone()))
            .map_err(unwritable)?;
        Ok(Self { writer, schema, options, zone: TimeZone::UTC })
    }

    /// Sets the zone that timestamps are shifted from if `parquet.utc-timezone` is false.
    #[must_use]
    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// Adds rows: one array for each field.
    pub fn write(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let columns = arrays.iter().zip(self.schema.fields());
        let columns = columns.map(|(array, field)| stored(array, field.name(), &self.options, self.zone));
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)
            .map_err(arrow_error)?;
        self.writer.write(&batch).map_err(unwritable)
    }

    /// About how large the file would be if it were finished now.
    pub fn size_bytes(&self) -> usize {
        self.writer.bytes_written() + self.writer.in_progress_size()
    }

    pub fn finish(self) -> Result<W> {
        self.writer.into_inner().map_err(unwritable)
    }
}

/// A column with its timestamps as the options want them.
fn stored(array: &ArrayRef, name: &str, options: &ParquetOptions, zone: TimeZone) -> Result<ArrayRef> {
    let refuse = |cause| error!(Data, "cannot write the column `{name}` as Parquet: {cause}");
    let mut array = Arc::clone(array);
    if options.is_utc == Some(false) {
        array = timestamps::shift(&array, |local_ms| zone.to_utc(local_ms)).map_err(refuse)?;
    }
    if let Some(unit) = options.time_unit {
        array = timestamps::in_unit(&array, unit).map_err(refuse)?;
    }
    Ok(array)
}

pub(super) fn unwritable(cause: parquet::errors::ParquetError) -> Error {
    error!(Io, "cannot write Parquet: {cause}").caused_by(cause)
}
