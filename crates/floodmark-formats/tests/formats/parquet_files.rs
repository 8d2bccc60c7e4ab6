//! Parquet in and out.

use floodmark_expr::{DataType, Field};
use floodmark_formats::{Encoder, ParquetReader, ParquetWriter};
use floodmark_runtime::Result;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::encoding::{ROW, batch, every_type};
use crate::support::{assert_mentions, encode, fields, options, temporary_file};

/// A file with a row group for each row.
fn write(fields: &[Field], rows: &[&str]) -> Result<Vec<u8>> {
    let mut writer = ParquetWriter::new(Vec::new(), fields, &options("parquet", &[("block.size", "1")]))?;
    rows.iter().try_for_each(|row| writer.write(&batch(fields, &[row]).arrays))?;
    writer.finish()
}

fn read(bytes: &[u8], fields: &[Field], skipped_rows: u64) -> Result<Vec<String>> {
    let (mut reader, mut rows) =
        (ParquetReader::open(temporary_file(bytes), fields, skipped_rows, 1 << 20)?, Vec::new());
    while let Some(batch) = reader.next_batch()? {
        rows.extend(encode(&Encoder::json(fields), &batch));
    }
    Ok(rows)
}

#[test]
fn every_type_survives_and_reading_resumes_at_any_row() {
    let mut columns = every_type();
    columns.extend(fields([("map", DataType::map(DataType::STRING, DataType::INT))]));
    let rows = [ROW, "{}", r#"{"map":{"a":1}}"#];
    let (bytes, expected) =
        (write(&columns, &rows).unwrap(), encode(&Encoder::json(&columns), &batch(&columns, &rows)));
    for skipped in 0..=3 {
        assert_eq!(read(&bytes, &columns, skipped as u64).unwrap(), expected[skipped..]);
    }
    assert_eq!(read(&bytes, &[], 0).unwrap(), ["{}"; 3]);
    assert_mentions(&read(&bytes, &columns, 4).unwrap_err().to_string(), &["shorter"]);
}

#[test]
fn columns_match_by_name_and_change_type_only_without_loss_of_meaning() {
    let written =
        fields([("N", DataType::BIGINT), ("x", DataType::DOUBLE), ("ts", DataType::timestamp_ltz(6))]);
    let bytes = write(&written, &[r#"{"N":1,"x":1.5,"ts":"2024-03-01 10:00:00Z"}"#]).unwrap();
    let declared = fields([("ts", DataType::timestamp(3)), ("new", DataType::INT), ("n", DataType::INT)]);
    assert_eq!(read(&bytes, &declared, 0).unwrap(), [r#"{"ts":"2024-03-01 10:00:00","new":null,"n":1}"#]);
    let error = |bytes, column| read(bytes, &fields([column]), 0).unwrap_err().to_string();
    assert_mentions(&error(&bytes, ("x", DataType::INT)), &["`x` as INT", "Float64"]);
    assert_mentions(&error(&bytes, ("y", DataType::INT)), &["no column `y`", "N, x, ts"]);
    assert_mentions(&error(&bytes[..bytes.len() - 1], ("x", DataType::DOUBLE)), &["as Parquet"]);
}

#[test]
fn int96_times_as_flink_writes_them_are_read_up_to_the_year_9999() {
    let schema = parse_message_type("message flink { required int96 ts; }").unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // The nanoseconds of the day in two words, and the Julian day.
    let times = [[1_500_000_001, 0, 2_460_371], [0, 0, 5_373_484]].map(|words| Int96::from(words.to_vec()));
    column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    let as_type = |data_type| read(&bytes, &fields([("ts", data_type)]), 0).unwrap();
    assert_eq!(
        as_type(DataType::timestamp(3)),
        [r#"{"ts":"2024-03-01 00:00:01.5"}"#, r#"{"ts":"9999-12-31 00:00:00"}"#]
    );
    assert_eq!(as_type(DataType::timestamp(9))[0], r#"{"ts":"2024-03-01 00:00:01.500000001"}"#);
}
