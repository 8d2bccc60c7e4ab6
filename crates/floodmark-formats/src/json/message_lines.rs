//! Messages as the lines of one text, so that they can be read in blocks as a file is.

use super::{Framing, JsonOptions, Scanner};
use crate::read_format::Syntax;
use crate::records::{RowBuilder, Walk};
use crate::simd::{BLOCK_BYTES, survey, with_lanes};

/// Fewer messages are not worth a copy.
const FEWEST_MESSAGES: usize = 8;
/// A block looks this far past a value.
const PADDING_BYTES: usize = 3 * BLOCK_BYTES;

pub(crate) struct MessageLines<'a> {
    text: Vec<u8>,
    /// Where each message starts.
    starts: Vec<usize>,
    options: &'a JsonOptions,
}

impl<'a> MessageLines<'a> {
    /// `None` unless they are JSON in UTF-8, each on one line and within the limit.
    pub(crate) fn join(walk: &Walk<'a, impl RowBuilder>, messages: &[&[u8]]) -> Option<Self> {
        let format = walk.format;
        let Syntax::Json(options) = &format.syntax else { return None };
        let total_bytes = messages.iter().map(|message| message.len() + 1).sum::<usize>() + PADDING_BYTES;
        if messages.len() < FEWEST_MESSAGES
            || format.encoding.is_some()
            || !walk.result.batch.reads_blocks()
            || total_bytes > i32::MAX as usize
            || messages.iter().any(|message| message.len() > format.max_record_bytes)
        {
            return None;
        }
        let (mut text, mut starts) = (Vec::with_capacity(total_bytes), Vec::with_capacity(messages.len()));
        for message in messages {
            starts.push(text.len());
            text.extend_from_slice(message.strip_suffix(b"\n").unwrap_or(message));
            text.push(b'\n');
        }
        text.resize(text.len() + PADDING_BYTES, b' ');
        let (lines, is_ascii) = survey(&text, b'\n');
        let is_sound =
            lines == messages.len() as u64 && (is_ascii || format.find_invalid_text(&text).is_none());
        is_sound.then_some(Self { text, starts, options })
    }

    /// Reads the messages from the `index`-th on, and gives the first that has to be read alone.
    pub(crate) fn read_from(&self, mut index: usize, walk: &mut Walk<'_, impl RowBuilder>) -> usize {
        with_lanes!(|lanes| {
            let scanner = Scanner::new(lanes, &self.text, self.options, Framing::Lines);
            while let Some(&start) = self.starts.get(index)
                && let read @ 1.. = walk.result.batch.json_block(&scanner, start).len().saturating_sub(1)
            {
                walk.result.origins.extend(index as u32..(index + read) as u32);
                index += read;
            }
            index
        })
    }
}
