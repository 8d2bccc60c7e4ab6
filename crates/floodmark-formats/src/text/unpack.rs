//! From the bytes of a file or stream to UTF-8: decompression and character encodings.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use floodmark_runtime::{Result, bail};

use super::cannot_read;
use crate::ReadFormat;

pub(crate) const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const MAGIC_BYTES: usize = 8;
const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// What parallel zstd writers start with.
const ZSTD_SKIPPABLE_FRAME: &[u8] = b"\x50\x2a\x4d\x18";
const UNREADABLE: [(&[u8], &str); 8] = [
    (b"PAR1\x15", "a Parquet file; set 'format' = 'parquet'"),
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"BZh91AY&", "compressed with bzip2; only gzip and zstd are read"),
    (b"\xfd7zXZ\0", "compressed with xz; only gzip and zstd are read"),
    (b"Obj\x01", "an Avro file, which is not supported"),
    (b"\xff\xfe\0\0", "in UTF-32, which is not supported; convert it to UTF-8"),
    (b"\0\0\xfe\xff", "in UTF-32, which is not supported; convert it to UTF-8"),
];

type Stream = Box<dyn Read + Send>;

/// UTF-8 text, unless the input was not what it claimed.
pub(super) enum Bytes {
    Plain(File),
    Stream(Stream),
}

impl Bytes {
    /// The text, and the length of the byte-order mark that was passed over.
    pub(super) fn from_file(mut file: File, format: &ReadFormat) -> Result<(Self, usize)> {
        let magic = read_magic(&mut file)?;
        let is_packed = [GZIP, ZSTD, ZSTD_SKIPPABLE_FRAME].iter().any(|packed| magic.starts_with(packed));
        if !is_packed && let (None, bom_bytes) = recognise(&magic, format)? {
            // A named pipe cannot go back.
            if file.seek(SeekFrom::Start(bom_bytes as u64)).is_ok() {
                return Ok((Self::Plain(file), bom_bytes));
            }
        }
        Self::from_stream(Cursor::new(magic).chain(file), format)
    }

    pub(super) fn from_stream(
        stream: impl Read + Send + 'static,
        format: &ReadFormat,
    ) -> Result<(Self, usize)> {
        let (mut magic, mut stream) = peek(Box::new(stream))?;
        if magic.starts_with(GZIP) {
            (magic, stream) = peek(Box::new(flate2::read::MultiGzDecoder::new(stream)))?;
        } else if magic.starts_with(ZSTD) || magic.starts_with(ZSTD_SKIPPABLE_FRAME) {
            (magic, stream) = peek(Box::new(zstd::Decoder::new(stream).map_err(cannot_read)?))?;
        }
        let (encoding, bom_bytes) = recognise(&magic, format)?;
        stream.read_exact(&mut [0; MAGIC_BYTES][..bom_bytes]).map_err(cannot_read)?;
        if let Some(encoding) = encoding {
            stream = Box::new(Transcoder::new(BufReader::with_capacity(1 << 15, stream), encoding));
        }
        Ok((Self::Stream(stream), bom_bytes))
    }

    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            Self::Stream(stream) => stream.read(buffer),
        }
    }

    /// Appends `bytes`, or fewer at the end of the text. A file is read with no zeroing of the buffer.
    pub(super) fn append(&mut self, bytes: usize, buffer: &mut Vec<u8>) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.take(bytes as u64).read_to_end(buffer),
            Self::Stream(stream) => stream.take(bytes as u64).read_to_end(buffer),
        }
    }

    /// Gives false if the text ends first.
    pub(super) fn skip(&mut self, bytes: u64) -> io::Result<bool> {
        match self {
            Self::Plain(file) => Ok(file.seek(SeekFrom::Current(bytes as i64))? <= file.metadata()?.len()),
            Self::Stream(stream) => Ok(io::copy(&mut stream.take(bytes), &mut io::sink())? == bytes),
        }
    }
}

/// The first bytes, or a shorter first line: someone may be typing it and waiting for the answer.
fn read_magic(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut magic = Vec::new();
    let mut bytes = stream.take(MAGIC_BYTES as u64);
    while magic.last() != Some(&b'\n')
        && (&mut bytes).take(1).read_to_end(&mut magic).map_err(cannot_read)? > 0
    {}
    Ok(magic)
}

/// The first bytes, and the stream with them put back.
fn peek(mut stream: Stream) -> Result<(Vec<u8>, Stream)> {
    let magic = read_magic(&mut stream)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(stream))))
}

/// The encoding, unless it is UTF-8, and the length of its byte-order mark.
fn recognise(magic: &[u8], format: &ReadFormat) -> Result<(Option<&'static Encoding>, usize)> {
    if format.is_binary {
        return Ok((None, 0));
    }
    if let Some((_, what)) = UNREADABLE.iter().find(|(start, _)| magic.starts_with(start)) {
        bail!(Data, "it is {what}");
    }
    Ok(encoding_of(magic, format.encoding))
}

fn encoding_of(text: &[u8], option: Option<&'static Encoding>) -> (Option<&'static Encoding>, usize) {
    // A byte-order mark is no guess: it can only make `UTF-16` more exact, or show that the option is wrong.
    let (encoding, bom_bytes) = Encoding::for_bom(text).unwrap_or(match (option, text) {
        (Some(encoding), _) => (encoding, 0),
        (None, [1..=0xff, 0, 1..=0xff, 0, ..]) => (UTF_16LE, 0),
        (None, [0, 1..=0xff, 0, 1..=0xff, ..]) => (UTF_16BE, 0),
        (None, _) => (UTF_8, 0),
    });
    ((encoding != UTF_8).then_some(encoding), bom_bytes)
}

pub(crate) fn transcode_message<'a>(message: &'a [u8], option: Option<&'static Encoding>) -> Cow<'a, [u8]> {
    match encoding_of(message, option) {
        (None, bom_bytes) => message[bom_bytes..].into(),
        (Some(encoding), bom_bytes) => {
            let mut text = Vec::new();
            transcode(
                &mut encoding.new_decoder_without_bom_handling(),
                &message[bom_bytes..],
                true,
                &mut text,
            );
            text.into()
        }
    }
}

/// What cannot be converted becomes a byte that UTF-8 never has, so that its record is reported as
/// malformed instead of being read with a replacement character.
fn transcode(decoder: &mut encoding_rs::Decoder, mut input: &[u8], is_last: bool, out: &mut Vec<u8>) {
    let mut piece = [0; 1024];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, &mut piece, is_last);
        out.extend_from_slice(&piece[..written]);
        input = &input[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => out.push(0xff),
        }
    }
}

struct Transcoder<R> {
    input: R,
    /// `None` after the end of the input.
    decoder: Option<encoding_rs::Decoder>,
    output: Cursor<Vec<u8>>,
}

impl<R> Transcoder<R> {
    fn new(input: R, encoding: &'static Encoding) -> Self {
        Self { input, decoder: Some(encoding.new_decoder_without_bom_handling()), output: Cursor::default() }
    }
}

impl<R: BufRead> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let input = self.input.fill_buf()?;
            let length = input.len();
            self.output.set_position(0);
            self.output.get_mut().clear();
            transcode(decoder, input, length == 0, self.output.get_mut());
            self.input.consume(length);
            if length == 0 {
                self.decoder = None;
            }
        }
        self.output.read(buffer)
    }
}
