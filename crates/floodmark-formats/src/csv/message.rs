//! Recognises the delimiter of a single message.

use super::detect::{Sample, delimiter_notice, delimiters, positional_layout};
use super::{CsvOptions, Dialect, Header};
use crate::layout::Layout;
use crate::records::note;
use crate::{ColumnHint, ReadFormat};

/// The layouts that a message may have. A message has no header, so its columns go by position.
pub(crate) struct MessageLayouts<'a> {
    format: &'a ReadFormat,
    columns: &'a [ColumnHint],
    layouts: Vec<(Dialect, Layout)>,
}

impl<'a> MessageLayouts<'a> {
    pub(crate) fn new(format: &'a ReadFormat, options: &CsvOptions, columns: &'a [ColumnHint]) -> Self {
        let layout = |delimiter| {
            let mut layout = positional_layout(format, options, columns, options.dialect(delimiter));
            // A file that is piped into a topic or a socket brings its header along.
            if columns.len() > 1 && options.header != Some(Header::Absent) {
                layout.header =
                    columns.iter().map(|column| column.name.as_bytes()).collect::<Vec<_>>().join(&delimiter);
            }
            (layout.dialect, Layout::Csv(layout))
        };
        Self { format, columns, layouts: delimiters(options.delimiter).into_iter().map(layout).collect() }
    }

    pub(crate) fn choose(&self, message: &[u8], notices: &mut Vec<String>) -> &Layout {
        let preferred = &self.layouts[0];
        if self.layouts.len() == 1 || memchr::memchr3(b';', b'\t', b'|', message).is_none() {
            return &preferred.1;
        }
        let fits = |(dialect, layout): &&(Dialect, Layout)| {
            matches!(layout, Layout::Csv(layout) if layout.header == message)
                || Sample::new(*dialect, message, 0, 1).data_rows(self.columns) == 1
        };
        let (dialect, layout) = self.layouts.iter().find(fits).unwrap_or(preferred);
        if let Some(notice) = delimiter_notice(self.format, dialect.delimiter) {
            note(notices, notice);
        }
        layout
    }
}
