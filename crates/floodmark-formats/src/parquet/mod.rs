//! The `parquet` format.

mod conform;
mod int96;

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use conform::{conform, declared_type, find_by_name};
use floodmark_expr::{Field, arrow_error};
use floodmark_runtime::options::Options;
use floodmark_runtime::{Error, Result, bail, error};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::Columns;

const DEFAULT_ROW_GROUP_BYTES: usize = 64 << 20;
const MAX_BATCH_ROWS: usize = 8192;

/// Reads the columns of a Parquet file by their names.
pub struct ParquetReader {
    batches: ParquetRecordBatchReader,
    /// Each field, and its place in a batch unless the file lacks it.
    columns: Vec<(Field, Option<usize>)>,
}

impl ParquetReader {
    /// Reads the columns `projection` of those `declared`, after `skipped_rows`, in batches of about `batch_bytes`.
    pub fn open(
        file: File,
        declared: &[Field],
        projection: &[usize],
        skipped_rows: u64,
        batch_bytes: usize,
    ) -> Result<Self> {
        let fields: Vec<_> = projection.iter().map(|index| declared[*index].clone()).collect();
        let builder = open(file, &fields)?;
        let place_of = |field: &Field| find_by_name(builder.schema().fields(), &field.name);
        // A file may be older than some of the columns, but one with none of them is not of this table.
        if let Some(field) = declared.first()
            && declared.iter().all(|field| place_of(field).is_none())
        {
            let names: Vec<_> =
                builder.schema().fields().iter().take(20).map(|field| field.name().as_str()).collect();
            bail!(Data, "it has no column `{}`; its columns are {}", field.name, names.join(", "));
        }
        let places: Vec<_> = fields.iter().map(place_of).collect();
        let mut read: Vec<_> = places.iter().flatten().copied().collect();
        read.sort_unstable();
        read.dedup();
        let columns =
            fields.into_iter().zip(places.iter().map(|place| read.binary_search(&(*place)?).ok())).collect();

        let groups = builder.metadata().row_groups();
        let (mut first_group, mut offset) = (0, skipped_rows);
        while let Some(rest) =
            groups.get(first_group).and_then(|group| offset.checked_sub(group.num_rows() as u64))
        {
            (first_group, offset) = (first_group + 1, rest);
        }
        if first_group == groups.len() && offset > 0 {
            bail!(Io, "it has become shorter than the {skipped_rows} rows that were already read");
        }
        let row_bytes =
            groups.first().map_or(1, |group| group.total_byte_size() / group.num_rows().max(1)).max(8);
        let (groups, mask) =
            ((first_group..groups.len()).collect(), ProjectionMask::roots(builder.parquet_schema(), read));
        let builder = builder.with_projection(mask).with_row_groups(groups).with_offset(offset as usize);
        let batch_rows = (batch_bytes / row_bytes as usize).clamp(1, MAX_BATCH_ROWS);
        Ok(Self { batches: builder.with_batch_size(batch_rows).build().map_err(unreadable)?, columns })
    }

    /// The fields that the file lacks, which are NULL as they are in Flink.
    pub fn missing_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|(_, place)| place.is_none()).map(|(field, _)| field.name.as_str())
    }

    pub fn next_batch(&mut self) -> Result<Option<Columns>> {
        let Some(batch) = self.batches.next().transpose().map_err(unreadable)? else { return Ok(None) };
        let column = |(Field { name, data_type }, place): &(Field, Option<usize>)| {
            let array = match place {
                Some(place) => conform(batch.column(*place), &data_type.to_arrow()).map_err(|cause| {
                    error!(Data, "cannot read the column `{name}` as {}: {cause}", data_type.kind)
                })?,
                None => new_null_array(&data_type.to_arrow(), batch.num_rows()),
            };
            if !data_type.nullable && array.null_count() > 0 {
                bail!(Data, "`{name}` is NOT NULL, but a row has no value");
            }
            Ok(array)
        };
        Ok(Some(Columns {
            arrays: self.columns.iter().map(column).collect::<Result<_>>()?,
            len: batch.num_rows(),
            kinds: None,
        }))
    }
}

/// The columns that a table over the file can declare, and a remark on each that it cannot.
pub(crate) fn declared_fields(file: File) -> Result<(Vec<Field>, Vec<String>)> {
    let (mut fields, mut remarks) = (Vec::new(), Vec::new());
    for field in open(file, &[])?.schema().fields() {
        match declared_type(field.data_type()) {
            Some(data_type) => fields.push(Field::new(field.name(), data_type)),
            None => remarks.push(format!(
                "`{}` is left out: no SQL type holds {}",
                field.name(),
                field.data_type()
            )),
        }
    }
    Ok((fields, remarks))
}

fn open(file: File, fields: &[Field]) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    // The Arrow types that a writer happened to use say nothing that the declared types do not.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut found = ArrowReaderMetadata::load(&file, options.clone()).map_err(unreadable)?;
    if let Some(schema) = int96::schema_in_micros(&found, fields) {
        found = ArrowReaderMetadata::try_new(found.metadata().clone(), options.with_schema(schema))
            .map_err(unreadable)?;
    }
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, found))
}

fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!(Data, "cannot read it as Parquet: {cause}").caused_by(cause)
}

/// Reads the `parquet.*` options, so that a wrong one is found before any file is opened.
pub fn check_parquet_options(options: &Options) -> Result<()> {
    writer_properties(options).map(drop)
}

fn writer_properties(options: &Options) -> Result<WriterProperties> {
    let codecs = [
        ("snappy", Compression::SNAPPY),
        ("zstd", Compression::ZSTD(ZstdLevel::default())),
        ("gzip", Compression::GZIP(GzipLevel::default())),
        ("lz4_raw", Compression::LZ4_RAW),
        ("uncompressed", Compression::UNCOMPRESSED),
    ];
    // Timestamps are always 64-bit numbers that no zone shifts.
    for key in ["parquet.utc-timezone", "parquet.write.int64.timestamp"] {
        if options.flag(key)? == Some(false) {
            bail!(Unsupported, "the option '{key}' can only be 'true'");
        }
    }
    Ok(WriterProperties::builder()
        .set_compression(options.choice("parquet.compression", &codecs)?.unwrap_or(Compression::SNAPPY))
        .set_max_row_group_bytes(Some(
            options.size_bytes("parquet.block.size")?.unwrap_or(DEFAULT_ROW_GROUP_BYTES).max(1),
        ))
        .build())
}

/// Writes one Parquet file, which can be read only after [`ParquetWriter::finish`].
pub struct ParquetWriter<W: Write + Send> {
    writer: ArrowWriter<W>,
    schema: SchemaRef,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, fields: &[Field], options: &Options) -> Result<Self> {
        let schema = Arc::new(Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>()));
        let writer = ArrowWriter::try_new(out, schema.clone(), Some(writer_properties(options)?))
            .map_err(unwritable)?;
        Ok(Self { writer, schema })
    }

    /// Adds rows: one array for each field.
    pub fn write(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), arrays.to_vec()).map_err(arrow_error)?;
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

fn unwritable(cause: parquet::errors::ParquetError) -> Error {
    error!(Io, "cannot write Parquet: {cause}").caused_by(cause)
}
