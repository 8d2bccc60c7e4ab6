//! How the records of one file or stream are laid out. It is settled once, from the first bytes.

use floodmark_runtime::Result;

use crate::csv::CsvLayout;
use crate::format::Syntax;
use crate::{ColumnHint, ReadFormat, csv, json};

#[derive(Debug)]
pub(crate) enum Layout {
    /// One record to a line.
    Lines,
    /// JSON objects that may span lines, one after another or in a top-level array.
    JsonDocuments {
        is_array: bool,
    },
    Csv(CsvLayout),
}

#[derive(Debug)]
pub(crate) struct Detected {
    pub(crate) layout: Layout,
    /// The length of the title and header.
    pub(crate) preamble_bytes: usize,
    pub(crate) notices: Vec<String>,
}

impl Layout {
    /// Looks at the start of the text. Gives `None` if it must see more, but never `at_end`.
    pub(crate) fn detect(
        format: &ReadFormat,
        columns: &[ColumnHint],
        head: &[u8],
        at_end: bool,
    ) -> Result<Option<Detected>> {
        let layout = match &format.syntax {
            Syntax::Csv(options) => return csv::detect(format, options, columns, head, at_end),
            Syntax::Json(options) => json::detect(options, head, at_end),
            Syntax::Raw { .. } => Some(Self::Lines),
        };
        Ok(layout.map(|layout| Detected { layout, preamble_bytes: 0, notices: Vec::new() }))
    }

    /// Whether the input would be cut short if it ended with these records. `None` if they do not tell.
    pub(crate) fn needs_more(&self, records: &[u8]) -> Option<bool> {
        let Self::JsonDocuments { is_array: true } = self else { return None };
        records.trim_ascii_end().last().map(|last| *last != b']')
    }

    /// The length of the whole records at the start of `text`, which more text may follow.
    pub(crate) fn whole_records_len(&self, text: &[u8]) -> usize {
        match self {
            Self::Lines => memchr::memrchr(b'\n', text).map_or(0, |at| at + 1),
            Self::JsonDocuments { .. } => json::whole_documents_len(text),
            Self::Csv(layout) => layout.dialect.whole_records_len(text),
        }
    }
}

/// The position of the line feed that ends the line, or else the end of the text.
pub(crate) fn line_end(text: &[u8], at: usize) -> usize {
    memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |length| at + length)
}
