//! Bytes to records and back. One decoder per format serves every connector.
//!
//! Internal to floodmark, with no stable API. Use the `floodmark` crate.
//!
//! A [`TextReader`] turns a file or stream into [`TextChunk`]s of whole records, in order. A [`Decoder`] turns any
//! chunk, or a batch of messages, into a batch of rows on any thread. That is why one large file can be decoded by all
//! workers. Typed jobs decode with serde; SQL decodes into Arrow, behind the `arrow` feature.
//!
//! Each format is a folder, whose `FormatFactory` is in `FORMATS`. The other modules are what formats share.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "registry")]
mod binary;
#[cfg(feature = "arrow")]
mod binlog_json;
#[cfg(feature = "arrow")]
mod cells;
#[cfg(feature = "arrow")]
mod columnar;
mod csv;
#[cfg(feature = "arrow")]
mod debezium;
mod decisions;
mod decoder;
#[cfg(feature = "arrow")]
mod factory;
mod fault;
#[cfg(feature = "arrow")]
mod infer;
mod json;
mod key_survey;
mod layout;
mod length_prefix;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "protobuf")]
mod protobuf;
mod random_access;
#[cfg(feature = "arrow")]
mod raw;
mod read_format;
mod recognise;
mod records;
#[cfg(feature = "registry")]
mod registry;
mod simd;
mod text;
mod typed;
mod values;

#[cfg(feature = "arrow")]
pub use columnar::{ArrowDecoder, Columns};
#[cfg(feature = "arrow")]
pub use csv::encode::CsvEncoder;
pub use decisions::Decisions;
pub use decoder::{ColumnHint, Decoded, Decoder, Input, Malformed};
#[cfg(feature = "arrow")]
pub use factory::{
    BoundEncoder, BulkChunk, BulkDecoder, BulkEncoder, BulkReader, BulkWriter, DecodeRequest, Decoding,
    EncodeRequest, Encoder, Encoding, FormatFactory, FormatOptions, RecordDecoder,
};
#[cfg(feature = "arrow")]
pub use infer::{Inferred, infer, infer_from_registry};
#[cfg(feature = "arrow")]
pub use json::encode::JsonEncoder;
pub use key_survey::KeySurvey;
pub use length_prefix::add_length_prefix;
#[cfg(feature = "parquet")]
pub use parquet::{ParquetOptions, ParquetReader, ParquetWriter};
pub use random_access::{RandomAccess, SharedFile};
pub use read_format::{OptionKeys, RECORD_OPTIONS, ReadFormat};
pub use records::read_each;
pub use text::{OpenQuote, TextChunk, TextPosition, TextReader, decompressed};
pub use typed::{LineDecoder, SerdeDecoder};

/// Every format that a table can have.
#[cfg(feature = "arrow")]
pub static FORMATS: &[&dyn FormatFactory] = &[
    &json::factory::Json,
    &csv::factory::Csv,
    &debezium::DebeziumJson,
    &binlog_json::BinlogJson::Canal,
    &binlog_json::BinlogJson::Maxwell,
    &raw::Raw,
    #[cfg(feature = "avro")]
    &avro::Avro::Plain,
    #[cfg(feature = "avro")]
    &avro::Avro::Confluent,
    #[cfg(feature = "avro")]
    &avro::Avro::Debezium,
    #[cfg(feature = "protobuf")]
    &protobuf::Protobuf::Plain,
    #[cfg(feature = "protobuf")]
    &protobuf::Protobuf::Confluent,
    #[cfg(feature = "registry")]
    &json::confluent::JsonConfluent,
    #[cfg(feature = "parquet")]
    &parquet::Parquet,
];

/// The formats that a cargo feature adds, with that feature.
#[cfg(feature = "arrow")]
const OPTIONAL: [(&str, &str); 7] = [
    ("avro", "avro"),
    ("avro-confluent", "avro"),
    ("debezium-avro-confluent", "avro"),
    ("json-confluent", "avro"),
    ("protobuf", "protobuf"),
    ("protobuf-confluent", "protobuf"),
    ("parquet", "parquet"),
];

/// The format that a table's option names.
#[cfg(feature = "arrow")]
pub fn format_named(name: &str) -> floodmark_base::Result<&'static dyn FormatFactory> {
    FORMATS.iter().copied().find(|format| format.name() == name).ok_or_else(|| {
        if let Some((_, feature)) = OPTIONAL.iter().find(|(optional, _)| *optional == name) {
            return floodmark_base::error!(
                Unsupported,
                "this build of floodmark has no format '{name}'; it needs the feature `{feature}`"
            );
        }
        let names: Vec<_> = FORMATS.iter().map(|format| format.name()).collect();
        if let Some(meant) = floodmark_base::options::closest(name, names.iter().copied()) {
            return floodmark_base::error!(
                Unsupported,
                "the format '{name}' is not supported; did you mean '{meant}'?"
            );
        }
        floodmark_base::error!(
            Unsupported,
            "the format '{name}' is not supported; use one of '{}'",
            names.join("', '")
        )
    })
}
