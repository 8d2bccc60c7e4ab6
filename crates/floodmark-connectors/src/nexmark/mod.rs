//! The `nexmark` connector: the people, auctions and bids of the Nexmark benchmark.
//!
//! An event depends only on its number and on the time of the first, which the cursor keeps. So a restored job goes on with
//! the same events.

mod columns;
mod events;

use std::sync::Arc;

use columns::Pick;
use events::Generator;
use floodmark_base::options::OptionKind::{Checked, Choice, Duration, Flag, Integer, Size};
use floodmark_base::options::{Direction, OptionGroup, OptionSpec, Options};
use floodmark_base::{Result, bail};
use floodmark_expr::Rows;
use floodmark_planner::plan::{Boundedness, Capabilities};
use floodmark_runtime::source::{Chunk, Decoded, Partition, PartitionReader, Past, Read, Rewound, Waker};
use floodmark_runtime::{Clock, Context, Source};
use floodmark_time::EpochMillis;

use crate::table::{ConnectorFactory, ScanRequest, TableContext};
use crate::{read_cursor, write_cursor};

const MAX_EVENT_BYTES: usize = 1 << 20;
/// The start of the year 2200, which leaves room for any number of events in a timestamp of any precision.
const LATEST_FIRST_TIME: EpochMillis = 7_258_118_400_000;

const POSITIVE: floodmark_base::options::OptionKind =
    Checked(|key, options| positive(key, options).map(drop));

const OPTIONS: OptionGroup = OptionGroup {
    name: "nexmark",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new("events.num", Integer, "Ends the table after so many. 0 is never.").default("0"),
        OptionSpec::new("stop-at", Integer, "The same, unless it is negative. The lesser of the two counts.")
            .default("-1"),
        OptionSpec::new("keep-alive", Flag, "Leaves the table open after its last event").default("false"),
        OptionSpec::new("first-event.rate", POSITIVE, "Events per second of event time").default("10000"),
        OptionSpec::new(
            "first-event.time",
            Integer,
            "The first event's time, in milliseconds since 1970. Without it, the clock's. Nexmark's own connector lacks it.",
        ),
        OptionSpec::new("max-emit-speed", Flag, "With `false`, events come at that rate by the clock too")
            .default("true"),
        OptionSpec::new("person.proportion", POSITIVE, "The people in each round of events").default("1"),
        OptionSpec::new("auction.proportion", POSITIVE, "The auctions").default("3"),
        OptionSpec::new("bid.proportion", Integer, "The bids").default("46"),
        OptionSpec::new("person.avg-size", Size, "What `extra` pads a person to, up to 1 MB").default("200b"),
        OptionSpec::new("auction.avg-size", Size, "The same for an auction").default("500b"),
        OptionSpec::new("bid.avg-size", Size, "And for a bid").default("100b"),
        OptionSpec::new(
            "bid.hot-ratio.auctions",
            POSITIVE,
            "All bids but one in so many go to the hot auction",
        )
        .default("2"),
        OptionSpec::new("bid.hot-ratio.bidders", POSITIVE, "The same for the hot bidder").default("4"),
        OptionSpec::new("auction.hot-ratio.sellers", POSITIVE, "The same for the hot seller").default("4"),
        OptionSpec::without_effect("next-event.rate", Integer),
        OptionSpec::without_effect("rate.shape", Choice(&["SQUARE", "SINE"])),
        OptionSpec::without_effect("rate.period", Duration),
        OptionSpec::without_effect("rate.limited", Flag),
    ],
};

pub(crate) struct Nexmark;

impl ConnectorFactory for Nexmark {
    fn name(&self) -> &'static str {
        "nexmark"
    }

    fn direction(&self) -> Direction {
        Direction::Source
    }

    fn options(&self) -> &'static [OptionGroup] {
        &[OPTIONS]
    }

    fn capabilities(&self, options: &Options, of_format: Capabilities) -> Capabilities {
        let ends = Length::read(options).is_ok_and(Length::ends);
        Capabilities {
            boundedness: if ends { Boundedness::Bounded } else { Boundedness::Unbounded },
            ..of_format
        }
    }

    fn source(&self, context: TableContext<'_>, scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
        let options = context.options;
        let is_in_range = |time: &EpochMillis| (0..=LATEST_FIRST_TIME).contains(time);
        Ok(Arc::new(NexmarkSource {
            generator: Arc::new(generator(options)?),
            columns: columns::picks(context, &scan.columns)?.into(),
            length: Length::read(options)?,
            first_time: options.parsed("first-event.time", "milliseconds from 1970 to 2200", |text| {
                text.parse().ok().filter(is_in_range)
            })?,
            follows_clock: options.flag("max-emit-speed")? == Some(false),
        }))
    }
}

fn positive(key: &str, options: &Options) -> Result<Option<u32>> {
    options
        .parsed(key, "a number from 1 to 4294967295", |text| text.parse().ok().filter(|number| *number > 0))
}

fn generator(options: &Options) -> Result<Generator> {
    let number = |key, default| positive(key, options).map(|number| u64::from(number.unwrap_or(default)));
    let size = |key, default| match options.size_bytes(key)?.unwrap_or(default) {
        bytes @ ..=MAX_EVENT_BYTES => Ok(bytes),
        _ => bail!(Invalid, "the option '{key}' can be at most 1 mb"),
    };
    Ok(Generator {
        events_per_second: number("first-event.rate", 10_000)?,
        people_per_round: number("person.proportion", 1)?,
        auctions_per_round: number("auction.proportion", 3)?,
        bids_per_round: options.number::<u32>("bid.proportion")?.unwrap_or(46).into(),
        person_bytes: size("person.avg-size", 200)?,
        auction_bytes: size("auction.avg-size", 500)?,
        bid_bytes: size("bid.avg-size", 100)?,
        hot_auction_ratio: number("bid.hot-ratio.auctions", 2)?,
        hot_bidder_ratio: number("bid.hot-ratio.bidders", 4)?,
        hot_seller_ratio: number("auction.hot-ratio.sellers", 4)?,
    })
}

/// How long the table goes on.
#[derive(Clone, Copy)]
struct Length {
    events: Option<u64>,
    stays_open: bool,
}

impl Length {
    fn read(options: &Options) -> Result<Self> {
        let total = options.number::<u64>("events.num")?.filter(|total| *total > 0);
        let stop = options.number::<i64>("stop-at")?.and_then(|stop| u64::try_from(stop).ok());
        Ok(Self {
            events: total.into_iter().chain(stop).min(),
            stays_open: options.flag("keep-alive")? == Some(true),
        })
    }

    fn ends(self) -> bool {
        self.events.is_some() && !self.stays_open
    }
}

#[derive(Clone)]
struct NexmarkSource {
    generator: Arc<Generator>,
    columns: Arc<[Pick]>,
    length: Length,
    first_time: Option<EpochMillis>,
    follows_clock: bool,
}

impl Source for NexmarkSource {
    fn is_bounded(&self) -> bool {
        self.length.ends()
    }

    fn is_live(&self) -> bool {
        self.follows_clock || !self.length.ends()
    }

    fn past(&self) -> Past {
        Past::Generated
    }

    fn rewind(&self, _context: &Context, partition: &Partition, _first: Option<&[u8]>) -> Result<Rewound> {
        let (first_time, _): (Option<EpochMillis>, u64) = read_cursor(&partition.cursor)?;
        Ok(Rewound { cursor: Some(write_cursor(&(first_time, 0_u64))?), gap: None })
    }

    fn discover(&self, _context: &Context, _is_first: bool) -> Result<Vec<Partition>> {
        Ok(vec![Partition { name: "nexmark".to_owned(), cursor: Vec::new() }])
    }

    fn open(
        &self,
        context: &Context,
        partition: &Partition,
        _waker: Waker,
    ) -> Result<Box<dyn PartitionReader>> {
        let (stored_time, next): (Option<EpochMillis>, u64) = read_cursor(&partition.cursor)?;
        let opened_at = context.clock.now();
        Ok(Box::new(Reader {
            source: Self { follows_clock: self.follows_clock && !context.is_replaying, ..self.clone() },
            clock: Arc::clone(&context.clock),
            first_time: stored_time.or(self.first_time).unwrap_or(opened_at),
            opened_at,
            opened_with: next,
            next,
        }))
    }
}

struct Reader {
    source: NexmarkSource,
    clock: Arc<dyn Clock>,
    first_time: EpochMillis,
    /// When this run began, and with which event.
    opened_at: EpochMillis,
    opened_with: u64,
    next: u64,
}

impl PartitionReader for Reader {
    fn read(&mut self, max_bytes: usize) -> Result<Read> {
        let (NexmarkSource { generator, columns, length, follows_clock, .. }, start) =
            (self.source.clone(), self.next);
        let (event_bytes, total) = (generator.mean_event_bytes(), length.events.unwrap_or(u64::MAX));
        let mut end = total.min(start + (max_bytes / event_bytes).max(1) as u64);
        if follows_clock {
            let elapsed_ms = self.clock.now().saturating_sub(self.opened_at).max(0).unsigned_abs();
            end =
                end.min(self.opened_with + elapsed_ms.saturating_mul(generator.events_per_second) / 1000 + 1);
        }
        if end <= start {
            return Ok(if start >= total && length.ends() { Read::End } else { Read::CaughtUp });
        }
        self.next = end;
        let first_time = self.first_time;
        let decode = move || {
            let events: Vec<_> = (start..end).map(|number| generator.event(number, first_time)).collect();
            let arrays = columns.iter().map(|column| column.array(&events)).collect::<Result<_>>()?;
            Ok(Decoded::new(Rows::new(arrays, events.len())?, (start..end).collect()))
        };
        Ok(Read::Chunk(Chunk {
            size_bytes: (end - start) as usize * event_bytes,
            cursor: write_cursor(&(Some(first_time), end))?,
            decode: Box::new(decode),
        }))
    }
}
