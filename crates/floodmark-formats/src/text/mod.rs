//! Reads a file or stream as chunks of whole records.

mod unpack;

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use floodmark_runtime::{Error, Result, error, io_error};
use serde::{Deserialize, Serialize};
use unpack::Bytes;
pub(crate) use unpack::{UTF8_BOM, transcode_message};

use crate::layout::Layout;
use crate::{ColumnHint, Decoder, Malformed, ReadFormat, simd};

/// How much of a file its layout is recognised from. It is fixed, so that every run guesses alike.
const HEAD_BYTES: usize = 16 << 10;

/// A place between two records, counted in the text after decompression and conversion to UTF-8.
///
/// Checkpoints hold these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextPosition {
    pub offset: u64,
    /// The line breaks before it.
    pub line: u64,
    /// The characters between the last line break and it.
    column: u64,
}

impl TextPosition {
    fn after(self, text: &[u8]) -> Self {
        self.survey(text).0
    }

    /// The place after the text, and whether all of it is ASCII.
    fn survey(self, text: &[u8]) -> (Self, bool) {
        let line_break = if memchr::memchr(b'\n', text).is_some() { b'\n' } else { b'\r' };
        // The CR of a CRLF may end a chunk, and its LF is counted with the next.
        let counted = text.strip_suffix(b"\r").filter(|rest| !rest.contains(&b'\r')).unwrap_or(text);
        let last_line = memchr::memrchr(line_break, counted).map(|at| &text[at + 1..]);
        let characters = |text: &[u8]| text.iter().filter(|byte| **byte & 0xc0 != 0x80).count() as u64;
        let (lines, is_ascii) = simd::survey(counted, line_break);
        let column = last_line.map_or_else(|| self.column + characters(text), characters);
        (Self { offset: self.offset + text.len() as u64, line: self.line + lines, column }, is_ascii)
    }
}

/// Whole records, which can be decoded without the text around them.
#[derive(Debug)]
pub struct TextChunk {
    pub(crate) text: Vec<u8>,
    pub(crate) is_ascii: bool,
    pub(crate) layout: Arc<Layout>,
    pub start: TextPosition,
    /// Where to resume after it.
    pub end: TextPosition,
    /// What was guessed about the layout, in a reader's first chunk, or is amiss at the end, in its last.
    pub notices: Vec<String>,
}

impl TextChunk {
    pub fn len_bytes(&self) -> usize {
        self.text.len()
    }

    /// The line and column of the problem in one of this chunk's records.
    pub fn locate(&self, record: &Malformed) -> String {
        let place = self.start.after(&self.text[..record.origin as usize + record.at]);
        format!("line {}, column {}", place.line + 1, place.column + 1)
    }
}

/// Cuts a file or stream into chunks. It unpacks gzip and zstd, converts the text to UTF-8, and
/// passes over a title and header.
pub struct TextReader {
    format: ReadFormat,
    columns: Vec<ColumnHint>,
    bytes: Bytes,
    /// Whether to hand out what has arrived, rather than wait for a full chunk.
    is_live: bool,
    at_end: bool,
    /// Whether what was handed out leaves a JSON array open.
    needs_more: bool,
    layout: Option<Arc<Layout>>,
    notices: Vec<String>,
    /// Text that is read but not yet handed out, and where it starts.
    pending: Vec<u8>,
    position: TextPosition,
}

impl TextReader {
    /// Reads a file, from the end of an earlier chunk or else from the default position.
    pub fn from_file(file: File, decoder: &impl Decoder, from: TextPosition) -> Result<Self> {
        Self::open(file, decoder.format(), decoder.columns(), from)
    }

    pub(crate) fn open(
        file: File,
        format: &ReadFormat,
        columns: &[ColumnHint],
        from: TextPosition,
    ) -> Result<Self> {
        let mut reader = Self::new(Bytes::from_file(file, format)?, format, columns, false);
        if from.offset > 0 {
            reader.detect_layout()?;
            reader.skip_to(from)?;
        }
        Ok(reader)
    }

    /// Reads a pipe or socket. This blocks until its first bytes come.
    pub fn from_stream(stream: impl Read + Send + 'static, decoder: &impl Decoder) -> Result<Self> {
        Ok(Self::new(
            Bytes::from_stream(stream, decoder.format())?,
            decoder.format(),
            decoder.columns(),
            true,
        ))
    }

    fn new(
        (bytes, bom_bytes): (Bytes, usize),
        format: &ReadFormat,
        columns: &[ColumnHint],
        is_live: bool,
    ) -> Self {
        Self {
            format: format.clone(),
            columns: columns.to_vec(),
            bytes,
            is_live,
            at_end: false,
            needs_more: false,
            layout: None,
            notices: Vec::new(),
            pending: Vec::new(),
            position: TextPosition { offset: bom_bytes as u64, ..TextPosition::default() },
        }
    }

    /// The first `bytes` of the text, whatever its layout.
    #[cfg(feature = "parquet")]
    pub(crate) fn into_head(mut self, bytes: usize) -> Result<Vec<u8>> {
        self.fill(bytes, 0)?;
        Ok(self.pending)
    }

    /// Whether reopening it at a position is a seek, rather than a second reading of all before.
    pub fn can_seek(&self) -> bool {
        matches!(self.bytes, Bytes::Plain(_))
    }

    /// Whether the last chunk has been handed out.
    pub fn is_finished(&self) -> bool {
        self.at_end && self.pending.is_empty()
    }

    /// The next records: about `target_bytes` of them, and at least one. `None` is the end.
    pub fn next_chunk(&mut self, target_bytes: usize) -> Result<Option<TextChunk>> {
        let layout = self.detect_layout()?;
        let mut wanted = target_bytes.clamp(1, self.max_bytes());
        // A stream may have left whole records behind its header.
        let mut may_read = !self.is_live;
        let (mut seen, mut length) = (0, 0);
        while length == 0 {
            if may_read {
                self.fill(wanted, seen)?;
            }
            may_read = true;
            seen = self.pending.len().min(wanted);
            length = match self.at_end && seen == self.pending.len() {
                // An empty chunk carries the notice.
                true if seen == 0 && self.needs_more => break,
                true if seen == 0 => return Ok(None),
                true => seen,
                false => layout.whole_records_len(&self.pending[..seen]),
            };
            if length == 0 && seen == wanted {
                wanted = self.grow(wanted)?;
            }
        }
        let rest = self.pending.split_off(length);
        let mut text = std::mem::replace(&mut self.pending, rest);
        if text.capacity() > 2 * text.len() {
            text.shrink_to_fit();
        }
        self.needs_more = layout.needs_more(&text).unwrap_or(self.needs_more);
        if self.is_finished() && std::mem::take(&mut self.needs_more) {
            self.notices
                .push("the input ends before its JSON array is closed, so records may be missing".to_owned());
        }
        let (start, (end, is_ascii)) = (self.position, self.position.survey(&text));
        self.position = end;
        Ok(Some(TextChunk { text, is_ascii, layout, start, end, notices: std::mem::take(&mut self.notices) }))
    }

    fn detect_layout(&mut self) -> Result<Arc<Layout>> {
        let (mut wanted, mut seen) = (HEAD_BYTES, 0);
        loop {
            if let Some(layout) = &self.layout {
                return Ok(layout.clone());
            }
            self.fill(wanted, seen)?;
            seen = self.pending.len();
            if let Some(detected) = Layout::detect(&self.format, &self.columns, &self.pending, self.at_end)? {
                self.position = self.position.after(&self.pending[..detected.preamble_bytes]);
                self.pending.drain(..detected.preamble_bytes);
                (self.layout, self.notices) = (Some(Arc::new(detected.layout)), detected.notices);
            } else if seen >= wanted {
                wanted = self.grow(wanted)?;
            }
        }
    }

    /// The longest record, with its line break.
    fn max_bytes(&self) -> usize {
        self.format.max_record_bytes + 1
    }

    fn grow(&self, wanted: usize) -> Result<usize> {
        if wanted >= self.max_bytes() {
            return Err(error!(
                Limit,
                "line {}: {}",
                self.position.line + 1,
                record_limit_problem(&self.format)
            ));
        }
        Ok((wanted * 2).min(self.max_bytes()))
    }

    /// Reads until `wanted` bytes are pending. A stream stops sooner, at bytes after the first `seen`
    /// that may complete a record.
    fn fill(&mut self, wanted: usize, seen: usize) -> Result<()> {
        let mut filled = self.pending.len();
        if self.at_end || filled >= wanted || (self.is_live && filled > seen) {
            return Ok(());
        }
        self.pending.reserve_exact(wanted - filled);
        if !self.is_live {
            let length = self.bytes.append(wanted - filled, &mut self.pending).map_err(cannot_read)?;
            self.at_end = filled + length < wanted;
            return Ok(());
        }
        self.pending.resize(wanted, 0);
        while filled < wanted && !self.at_end {
            let length = match self.bytes.read(&mut self.pending[filled..]) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                result => result.map_err(cannot_read)?,
            };
            self.at_end = length == 0;
            filled += length;
            let arrived = &self.pending[filled - length..filled];
            // Looking again after every read would make one huge record take quadratic time.
            let may_be_whole = match filled < 1 << 20 {
                true => memchr::memchr3(b'\n', b'\r', b'}', arrived).is_some(),
                false => length < 1 << 12 || arrived.ends_with(b"\n"),
            };
            if may_be_whole {
                break;
            }
        }
        self.pending.truncate(filled);
        Ok(())
    }

    fn skip_to(&mut self, position: TextPosition) -> Result<()> {
        let distance = position.offset.saturating_sub(self.position.offset);
        let buffered = distance.min(self.pending.len() as u64);
        self.pending.drain(..buffered as usize);
        if !self.bytes.skip(distance - buffered).map_err(cannot_read)? {
            return Err(error!(
                Io,
                "it has become shorter than the {} bytes that were already read", position.offset
            ));
        }
        self.position = position;
        Ok(())
    }
}

fn cannot_read(cause: io::Error) -> Error {
    io_error("cannot read", cause)
}

pub(crate) fn record_limit_problem(format: &ReadFormat) -> String {
    let limit = match format.max_record_bytes {
        bytes if bytes.is_multiple_of(1 << 20) => format!("{} MB", bytes >> 20),
        bytes => format!("{bytes} bytes"),
    };
    format!(
        "the record is longer than the limit of {limit}; raise '{}', unless a quote or bracket was left open here",
        format.keys.of("max-record-size")
    )
}
