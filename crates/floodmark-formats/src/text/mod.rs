//! Reads a file or stream as chunks of whole records.

mod compression;
mod open_quote;
mod unpack;

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

pub use compression::decompressed;
use floodmark_base::{Error, Result, bail, error, io_error};
pub use open_quote::OpenQuote;
use serde::{Deserialize, Serialize};
use unpack::{Bytes, has_magic};
pub(crate) use unpack::{UTF8_BOM, message_text};

use crate::csv::{FirstNumbers, SAMPLE_ROWS, first_numbers};
use crate::decisions::FormatDecisions;
use crate::layout::{Head, Layout};
use crate::read_format::Syntax;
use crate::values::DecimalMark;
use crate::{ColumnHint, Decisions, Decoder, Malformed, ReadFormat, SharedFile, json, simd};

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
    /// Whether it is from a stream or a growing file.
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only SQL uses it"))]
    pub(crate) is_live: bool,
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
        if matches!(*self.layout, Layout::LengthPrefixed) {
            return format!("byte {}", self.start.offset + u64::from(record.origin));
        }
        let place = self.start.after(&self.text[..record.origin as usize + record.at]);
        format!("line {}, column {}", place.line + 1, place.column + 1)
    }
}

/// What is being read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    File,
    /// A read gives what has arrived, or else waits.
    Stream,
    /// The file's end is only the end so far.
    GrowingFile,
    /// It was growing, and its end is now the real one.
    GrownFile,
}

/// Cuts a file or stream into chunks. It unpacks compressed input, converts the text to UTF-8, and
/// passes over a title and header.
pub struct TextReader {
    format: ReadFormat,
    columns: Vec<ColumnHint>,
    decided: FormatDecisions,
    bytes: Bytes,
    mode: Mode,
    /// Whether a growing file has been too short to tell its compression and encoding.
    awaits_magic: bool,
    /// Whether the user has been told that a record waits for the decimal mark.
    has_told_of_wait: bool,
    /// Whether the last record was handed out before its line had ended.
    is_mid_line: bool,
    at_end: bool,
    /// Whether what was handed out leaves a JSON array open.
    needs_more: bool,
    /// The last that was waited for. It may be handed to the next reader of a growing file, so that the wait goes on.
    pub open_quote: Option<OpenQuote>,
    layout: Option<Arc<Layout>>,
    notices: Vec<String>,
    /// Text that is read but not yet handed out, and where it starts.
    pending: Vec<u8>,
    position: TextPosition,
}

impl TextReader {
    /// As [`Self::resume`], with nothing decided.
    pub fn from_file(file: File, decoder: &(impl Decoder + ?Sized), from: TextPosition) -> Result<Self> {
        Self::resume(file, decoder, from, &Decisions::default())
    }

    /// Reads a file, from the end of an earlier chunk or else from the default position.
    pub fn resume(
        file: File,
        decoder: &(impl Decoder + ?Sized),
        from: TextPosition,
        decisions: &Decisions,
    ) -> Result<Self> {
        let format = decoder.format();
        Self::new(Bytes::from_file(file, format)?, format, decoder.columns(), decisions, Mode::File)
            .starting_at(from)
    }

    /// As [`Self::resume`], for a file that is not on this machine.
    pub fn resume_remote(
        file: SharedFile,
        decoder: &(impl Decoder + ?Sized),
        from: TextPosition,
        decisions: &Decisions,
    ) -> Result<Self> {
        let format = decoder.format();
        Self::new(Bytes::from_remote(file, format)?, format, decoder.columns(), decisions, Mode::File)
            .starting_at(from)
    }

    /// Reads a file that may still grow, by whole records. One that [cannot seek](Self::can_seek) must be
    /// opened again to read what is added after its end was reached.
    pub fn follow(
        file: File,
        decoder: &(impl Decoder + ?Sized),
        from: TextPosition,
        decisions: &Decisions,
    ) -> Result<Self> {
        let mut reader = Self::new(
            (Bytes::Plain(file), 0),
            decoder.format(),
            decoder.columns(),
            decisions,
            Mode::GrowingFile,
        );
        reader.awaits_magic = true;
        reader.read_magic(from.offset > 0)?;
        reader.starting_at(from)
    }

    /// Makes the present end of a [followed](Self::follow) file its real end.
    pub fn stop_following(&mut self) {
        if self.mode == Mode::GrowingFile {
            self.mode = Mode::GrownFile;
        }
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn open(file: File, format: &ReadFormat, columns: &[ColumnHint]) -> Result<Self> {
        Ok(Self::new(Bytes::from_file(file, format)?, format, columns, &Decisions::default(), Mode::File))
    }

    /// As [`Self::resume_stream`], with nothing decided.
    pub fn from_stream(
        stream: impl Read + Send + 'static,
        decoder: &(impl Decoder + ?Sized),
    ) -> Result<Self> {
        Self::resume_stream(stream, decoder, &Decisions::default())
    }

    /// Reads a pipe or socket. This blocks until its first bytes come.
    pub fn resume_stream(
        stream: impl Read + Send + 'static,
        decoder: &(impl Decoder + ?Sized),
        decisions: &Decisions,
    ) -> Result<Self> {
        let format = decoder.format();
        Ok(Self::new(Bytes::from_stream(stream, format)?, format, decoder.columns(), decisions, Mode::Stream))
    }

    fn new(
        (bytes, bom_bytes): (Bytes, usize),
        format: &ReadFormat,
        columns: &[ColumnHint],
        decisions: &Decisions,
        mode: Mode,
    ) -> Self {
        Self {
            format: format.clone(),
            columns: columns.to_vec(),
            decided: decisions.of(format).clone(),
            bytes,
            mode,
            awaits_magic: false,
            has_told_of_wait: false,
            is_mid_line: false,
            at_end: false,
            needs_more: false,
            open_quote: None,
            layout: None,
            notices: Vec::new(),
            pending: Vec::new(),
            position: TextPosition { offset: bom_bytes as u64, ..TextPosition::default() },
        }
    }

    fn starting_at(mut self, from: TextPosition) -> Result<Self> {
        if from.offset > 0 {
            // Records have been read, so what there is must do.
            if self.detect_layout()?.is_none() {
                self.try_layout(true)?;
            }
            self.skip_to(from)?;
        }
        Ok(self)
    }

    /// Finds the compression and encoding of a growing file, if it is long enough or `is_due`.
    fn read_magic(&mut self, is_due: bool) -> Result<()> {
        if let Bytes::Plain(file) = &self.bytes
            && self.awaits_magic
            && (is_due || has_magic(file)?)
        {
            let (bytes, bom_bytes) = Bytes::from_file(file.try_clone().map_err(cannot_read)?, &self.format)?;
            (self.bytes, self.position.offset, self.awaits_magic) = (bytes, bom_bytes as u64, false);
        }
        Ok(())
    }

    /// The first `bytes` of the text, whatever its layout.
    #[cfg(feature = "arrow")]
    pub(crate) fn into_head(mut self, bytes: usize) -> Result<Vec<u8>> {
        self.fill(bytes, 0)?;
        Ok(self.pending)
    }

    /// Whether reopening it at a position is a seek, rather than a second reading of all before.
    pub fn can_seek(&self) -> bool {
        matches!(self.bytes, Bytes::Plain(_) | Bytes::Remote(_))
    }

    /// Whether a followed file that has no more chunks ends with what may be the beginning of a record.
    pub fn awaits_rest(&self) -> bool {
        let rest = if self.format.is_binary { &self.pending } else { self.pending.trim_ascii() };
        let is_unread = self.awaits_magic || !rest.is_empty();
        self.mode == Mode::GrowingFile && is_unread
    }

    /// Whether the last chunk has been handed out.
    pub fn is_finished(&self) -> bool {
        self.at_end && self.pending.is_empty()
    }

    /// The next records: about `target_bytes` of them, and at least one unless the chunk only carries a
    /// notice. `None` is the end, or the end so far of a followed file.
    pub fn next_chunk(&mut self, target_bytes: usize) -> Result<Option<TextChunk>> {
        let Some(mut layout) = self.detect_layout()? else { return Ok(None) };
        if self.is_mid_line && !self.finish_line()? {
            return Ok(None);
        }
        let mut wanted = target_bytes.clamp(1, self.max_bytes());
        // A stream may have left whole records behind its header.
        let mut may_read = self.mode != Mode::Stream;
        let (mut seen, mut length) = (0, 0);
        while length == 0 {
            if may_read {
                self.fill(wanted, seen)?;
            }
            may_read = true;
            seen = self.pending.len().min(wanted);
            let is_last = self.at_end && seen == self.pending.len();
            length = match is_last {
                // An empty chunk carries the notice.
                true if seen == 0 && self.needs_more => break,
                true if seen == 0 => return Ok(None),
                true => seen,
                false => layout.whole_records_len(&self.pending[..seen]),
            };
            if length == 0 && seen < wanted && self.mode == Mode::GrowingFile && self.is_one_json_object() {
                (length, self.is_mid_line) = (seen, true);
            }
            if let Some(csv) = layout.as_csv().filter(|_| length == 0 && seen < wanted) {
                let (offset, text) = (self.position.offset, &self.pending[..seen]);
                length = OpenQuote::overdue_len(&mut self.open_quote, csv.dialect, offset, text).unwrap_or(0);
            }
            let may_wait = !is_last && seen < self.max_bytes();
            if let Some(waiting) = self.look_for_decimal_mark(&mut layout, length).filter(|_| may_wait) {
                length = waiting;
                if length == 0 && seen < wanted && self.tell_of_wait() {
                    break;
                }
            }
            if length == 0 && seen == wanted {
                wanted = self.grow(wanted)?;
            } else if length == 0 && self.mode == Mode::GrowingFile {
                return Ok(None);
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
        let (is_live, notices) = (self.mode != Mode::File, std::mem::take(&mut self.notices));
        Ok(Some(TextChunk { text, is_ascii, is_live, layout, start, end, notices }))
    }

    fn is_one_json_object(&self) -> bool {
        matches!(&self.format.syntax, Syntax::Json(options) if json::is_one_object(options, &self.pending))
    }

    /// Passes over the end of a line that had none when it was read. Gives false if that has not come yet.
    fn finish_line(&mut self) -> Result<bool> {
        let mut wanted = HEAD_BYTES.min(self.max_bytes());
        self.fill(wanted, 0)?;
        let length = match (&self.format.syntax, &self.pending[..]) {
            (_, []) => return Ok(false),
            (Syntax::Json(_), [first, ..]) => usize::from(*first == b','),
            (Syntax::Csv(_), [b'\r', ..]) => 0,
            (_, [b'\r']) => return Ok(false),
            (_, [b'\n', ..]) => 1,
            (_, [b'\r', b'\n', ..]) => 2,
            _ if self.format.ignore_parse_errors => {
                while !self.pending.contains(&b'\n') && self.pending.len() >= wanted {
                    wanted = self.grow(wanted)?;
                    self.fill(wanted, 0)?;
                }
                let Some(end) = memchr::memchr(b'\n', &self.pending) else { return Ok(false) };
                self.notices
                    .push("a line went on after it had been read, and its rest is skipped".to_owned());
                end + 1
            }
            _ => bail!(
                Data,
                "line {}: it was read as the file's last line, but more has been added to it; end each line with \
                 a line break, and to skip the rest of this one, set '{}' = 'true'",
                self.position.line + 1,
                self.format.keys.of("ignore-parse-errors")
            ),
        };
        self.position = self.position.after(&self.pending[..length]);
        self.pending.drain(..length);
        self.is_mid_line = false;
        Ok(true)
    }

    /// Gives `None` only if a growing file does not show its layout yet.
    fn detect_layout(&mut self) -> Result<Option<Arc<Layout>>> {
        self.read_magic(self.mode != Mode::GrowingFile)?;
        let (mut wanted, mut seen) = (HEAD_BYTES, 0);
        while self.layout.is_none() && !self.awaits_magic {
            self.fill(wanted, seen)?;
            seen = self.pending.len();
            self.try_layout(self.at_end)?;
            if self.layout.is_none() && seen < wanted && self.has_overdue_quote_in_head() {
                self.try_layout(true)?;
            }
            if self.layout.is_none() && seen >= wanted {
                wanted = self.grow(wanted)?;
            } else if self.mode == Mode::GrowingFile {
                break;
            }
        }
        Ok(self.layout.clone())
    }

    /// The records behind it will never show the layout.
    fn has_overdue_quote_in_head(&mut self) -> bool {
        let Syntax::Csv(options) = &self.format.syntax else { return false };
        let dialect = options.dialect(options.delimiter.unwrap_or(b','));
        let whole = dialect.whole_records_len(&self.pending);
        let offset = self.position.offset + whole as u64;
        OpenQuote::overdue_len(&mut self.open_quote, dialect, offset, &self.pending[whole..]).is_some()
    }

    fn try_layout(&mut self, at_end: bool) -> Result<()> {
        let head = Head { text: &self.pending, at_end, is_live: self.mode != Mode::File };
        if let Some(detected) = Layout::detect(&self.format, &self.columns, &self.decided, head)? {
            self.position = self.position.after(&self.pending[..detected.preamble_bytes]);
            self.pending.drain(..detected.preamble_bytes);
            (self.layout, self.notices) = (Some(Arc::new(detected.layout)), detected.notices);
        }
        Ok(())
    }

    /// Looks in the next `length` bytes of live CSV, until the mark is settled. Gives where the first record
    /// starts that must wait for it.
    fn look_for_decimal_mark(&mut self, layout: &mut Arc<Layout>, length: usize) -> Option<usize> {
        let is_set = self.format.values.decimal_mark != DecimalMark::Unknown;
        let mut csv = layout.as_csv().filter(|csv| csv.decimal_mark.is_none() && !is_set)?.clone();
        let is_early = |start: usize| self.position.after(&self.pending[..start]).line < SAMPLE_ROWS as u64;
        match first_numbers(&csv, &self.columns, &self.pending[..length], is_early) {
            FirstNumbers::Indifferent => {}
            FirstNumbers::WaitAt(start) => return Some(start),
            FirstNumbers::Settled(mark) => {
                csv.decimal_mark = Some(mark);
                self.notices.extend(mark.notice(&self.format.keys));
                *layout = Arc::new(Layout::Csv(csv));
                self.layout = Some(Arc::clone(layout));
            }
        }
        None
    }

    /// Gives whether this is the first time.
    fn tell_of_wait(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_told_of_wait, true);
        if is_first {
            self.notices.push(format!(
                "a number such as 1.234 waits until the next ones show whether it has decimals or thousands; \
                 '{}' settles this",
                self.format.keys.of("decimal-separator")
            ));
        }
        is_first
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
        if self.at_end || filled >= wanted || (self.mode == Mode::Stream && filled > seen) {
            return Ok(());
        }
        self.pending.reserve_exact(wanted - filled);
        if self.mode != Mode::Stream {
            let length = self.bytes.append(wanted - filled, &mut self.pending).map_err(cannot_read)?;
            self.at_end = filled + length < wanted && self.mode != Mode::GrowingFile;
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
        // The last byte that was read before shows whether its line had ended.
        let Some(distance) = position.offset.checked_sub(self.position.offset + 1) else { return Ok(()) };
        let buffered = distance.min(self.pending.len() as u64);
        self.pending.drain(..buffered as usize);
        let is_long_enough = self.bytes.skip(distance - buffered).map_err(cannot_read)?;
        self.fill(1, 0)?;
        if !is_long_enough || self.pending.is_empty() {
            return Err(error!(
                Io,
                "it has become shorter than the {} bytes that were already read", position.offset
            ));
        }
        let is_in_lines =
            !matches!(self.layout.as_deref(), Some(Layout::JsonDocuments { .. } | Layout::LengthPrefixed));
        self.is_mid_line = !matches!(self.pending.remove(0), b'\n' | b'\r') && is_in_lines;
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
