//! The declaration of the format `json`.

use std::sync::Arc;

use floodmark_base::Result;
use floodmark_base::options::OptionKind::{Choice, Flag, Integer, Text};
use floodmark_base::options::{Direction, OptionGroup, OptionSpec};

use floodmark_expr::Field;

use super::encode::JsonEncoder;
use crate::values::VALUE_OPTIONS;
use crate::{
    ArrowDecoder, DecodeRequest, Decoding, EncodeRequest, Encoding, FormatFactory, FormatOptions,
    RECORD_OPTIONS, ReadFormat,
};

/// Those of every format that is written in JSON.
pub(crate) const SYNTAX_OPTIONS: OptionGroup = OptionGroup {
    name: "JSON syntax",
    direction: Direction::Both,
    specs: &[
        OptionSpec::new(
            "multiline",
            Flag,
            "Whether objects may span lines. Without it, the first record decides.",
        ),
        OptionSpec::new("max-depth", Integer, "Deeper nesting makes the record bad").default("1000"),
        OptionSpec::new(
            "timestamp-format.standard",
            Choice(&["SQL", "ISO-8601"]),
            "`ISO-8601` writes a `T`. Both are always read.",
        )
        .default("SQL"),
        OptionSpec::new("encode.decimal-as-plain-number", Flag, "Otherwise 100.00 is `1E+2`, as in Flink")
            .default("false"),
        OptionSpec::new("encode.ignore-null-fields", Flag, "Leaves the keys of NULLs out").default("false"),
        OptionSpec::without_effect("decode.json-parser.enabled", Flag),
        OptionSpec::without_effect("map-null-key.mode", Choice(&["FAIL", "DROP", "LITERAL"])),
        OptionSpec::without_effect("map-null-key.literal", Text),
    ],
};

const OPTIONS: OptionGroup = OptionGroup {
    name: "json",
    direction: Direction::Both,
    specs: &[OptionSpec::new("fail-on-missing-field", Flag, "Makes a record that lacks a key bad")
        .default("false")],
};

pub(crate) struct Json;

impl FormatFactory for Json {
    fn name(&self) -> &'static str {
        "json"
    }

    fn options(&self) -> &'static [OptionGroup] {
        &[RECORD_OPTIONS, VALUE_OPTIONS, SYNTAX_OPTIONS, OPTIONS]
    }

    fn decoder(&self, options: FormatOptions<'_>, request: &DecodeRequest<'_>) -> Result<Decoding> {
        let format = ReadFormat::json(options.prefix, options.table)?;
        let narrowed = |field: &Field| {
            request.narrowed.iter().find(|other| other.name == field.name).unwrap_or(field).clone()
        };
        let fields: Vec<_> = request.fields.iter().map(narrowed).collect();
        // A missing field is noticed only if it is looked for.
        let fields = if format.fails_on_missing_field() { request.fields } else { &fields };
        ArrowDecoder::for_scan(format, &DecodeRequest { fields, ..*request })
    }

    fn encoder(&self, options: FormatOptions<'_>, request: &EncodeRequest<'_>) -> Result<Encoding> {
        let format = ReadFormat::json(options.prefix, options.table)?;
        Ok(Encoding::Records(Arc::new(JsonEncoder::as_flink(&format, request.fields)?)))
    }
}
