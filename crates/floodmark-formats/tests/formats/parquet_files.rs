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
    let all: Vec<_> = (0..fields.len()).collect();
    let (mut reader, mut rows) =
        (ParquetReader::open(temporary_file(bytes), fields, &all, skipped_rows, 1 << 20)?, Vec::new());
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
fn a_column_that_a_file_lacks_is_null_even_if_no_other_is_read() {
    let declared = fields([("a", DataType::INT), ("b", DataType::INT)]);
    let bytes = write(&declared[..1], &[r#"{"a":1}"#]).unwrap();
    let mut reader = ParquetReader::open(temporary_file(&bytes), &declared, &[1], 0, 1 << 20).unwrap();
    assert_eq!(reader.missing_columns().collect::<Vec<_>>(), ["b"]);
    assert_eq!(
        encode(&Encoder::json(&declared[1..]), &reader.next_batch().unwrap().unwrap()),
        [r#"{"b":null}"#]
    );
}

#[test]
fn a_time_before_1970_is_cut_off_downwards() {
    let bytes = write(&fields([("ts", DataType::timestamp(6))]), &[r#"{"ts":"1969-12-31 23:59:59.999999"}"#])
        .unwrap();
    assert_eq!(
        read(&bytes, &fields([("ts", DataType::timestamp(3))]), 0).unwrap(),
        [r#"{"ts":"1969-12-31 23:59:59.999"}"#]
    );
}

/// Two rows, with the same times in every column.
fn int96_file(columns: &str) -> parquet::errors::Result<Vec<u8>> {
    let schema = parse_message_type(&format!("message flink {{ {columns} }}"))?;
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default())?;
    let mut group = writer.next_row_group()?;
    // The nanoseconds of the day in two words, and the Julian day.
    let times = [[1_500_000_001, 0, 2_460_371], [0, 0, 5_373_484]].map(|words| Int96::from(words.to_vec()));
    while let Some(mut column) = group.next_column()? {
        let values = column.typed::<Int96Type>();
        let present = [values.get_descriptor().max_def_level(); 2];
        values.write_batch(&times, Some(&present), Some(&[0, 0]))?;
        column.close()?;
    }
    group.close()?;
    writer.into_inner()
}

#[test]
fn int96_times_as_flink_writes_them_are_read_up_to_the_year_9999() {
    let bytes = int96_file("required int96 ts;").unwrap();
    let as_type = |data_type| read(&bytes, &fields([("ts", data_type)]), 0).unwrap();
    assert_eq!(
        as_type(DataType::timestamp(3)),
        [r#"{"ts":"2024-03-01 00:00:01.5"}"#, r#"{"ts":"9999-12-31 00:00:00"}"#]
    );
    assert_eq!(as_type(DataType::timestamp(9))[0], r#"{"ts":"2024-03-01 00:00:01.500000001"}"#);
}

#[test]
fn nested_int96_times_are_read_up_to_the_year_9999() {
    let bytes = int96_file(
        "optional group r { required int96 ts; }
         optional group l (LIST) { repeated group list { optional int96 element; } }
         optional group m (MAP) { repeated group key_value { required int96 key; optional int96 value; } }",
    );
    let time = || DataType::timestamp(3);
    let declared = fields([
        ("r", DataType::row(fields([("ts", time())]))),
        ("l", DataType::array(time())),
        ("m", DataType::map(time(), time())),
    ]);
    assert_eq!(
        read(&bytes.unwrap(), &declared, 0).unwrap()[1],
        r#"{"r":{"ts":T},"l":[T],"m":{T:T}}"#.replace('T', r#""9999-12-31 00:00:00""#)
    );
}
