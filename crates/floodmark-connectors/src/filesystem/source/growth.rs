//! When a file in a watched folder is taken to be complete.
//!
//! Whole lines are read as soon as they are there. This concerns only a file that ends in the middle of something: a
//! line, a compressed block, or a Parquet file. No file system tells whether its writer has finished or only paused.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use floodmark_formats::OpenQuote;
use parking_lot::Mutex;

use super::identity::Stamp;

/// How long a new file must stay as it is.
const NEW_FILE_PATIENCE: Duration = Duration::from_secs(5);
/// The same for one that has been seen to grow. A buffered log may stop in the middle of any line.
const GROWING_FILE_PATIENCE: Duration = Duration::from_secs(30);

/// By path, the quote that each file's reader waits at. A file gets a new reader whenever it has grown.
pub(super) type OpenQuotes = Arc<Mutex<HashMap<String, OpenQuote>>>;

/// The growth of a file that is being followed.
pub struct Growth {
    path: String,
    /// The file as it was last seen, and when it is complete if it stays so.
    stamp: Option<Stamp>,
    over_at: Instant,
    open_quotes: OpenQuotes,
}

impl Growth {
    pub(super) fn new(path: &str, has_grown: bool, open_quotes: &OpenQuotes) -> Self {
        let stamp = Stamp::at(path).unwrap_or_default();
        let patience = match stamp {
            _ if has_grown => GROWING_FILE_PATIENCE,
            Some(stamp) if stamp.was_put_in_place() => Duration::ZERO,
            _ => NEW_FILE_PATIENCE,
        };
        let over_at = Instant::now() + patience.saturating_sub(stamp.map_or(Duration::ZERO, Stamp::age));
        Self { path: path.to_owned(), stamp, over_at, open_quotes: Arc::clone(open_quotes) }
    }

    /// Whether the file has stayed as it is for long enough.
    pub(super) fn is_over(&mut self) -> bool {
        if Instant::now() >= self.over_at && Stamp::at(&self.path).unwrap_or_default() != self.stamp {
            *self = Self::new(&self.path, true, &self.open_quotes);
        }
        Instant::now() >= self.over_at
    }

    pub(super) fn keep_open_quote(&self, quote: OpenQuote) {
        self.open_quotes.lock().insert(self.path.clone(), quote);
    }

    pub(super) fn take_open_quote(&self) -> Option<OpenQuote> {
        self.open_quotes.lock().remove(&self.path)
    }
}
