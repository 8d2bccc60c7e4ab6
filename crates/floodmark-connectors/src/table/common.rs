//! The options that a table can have whatever its connector. The scan acts on them.

use floodmark_base::options::OptionKind::{Choice, Duration, Integer, Text};
use floodmark_base::options::{Direction, OptionGroup, OptionSpec, Options};

/// Says whether a changelog's deletions and updates hold the whole old row.
pub const BEFORE_IMAGE: &str = "scan.before-image";

/// Those that every table has.
pub const COMMON_OPTIONS: &[OptionGroup] = &[EVENT_TIME, CHANGELOG, LOOKUP, PARALLELISM];

const EVENT_TIME: OptionGroup = OptionGroup {
    name: "event time",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new(
            "scan.watermark.idle-timeout",
            Duration,
            "A partition that has had no records for this long stops holding the watermark. `table.exec.source.idle-timeout` sets it for all tables.",
        ),
        OptionSpec::new(
            "watermark.follow-clock-after",
            Duration,
            "Once every partition has had no records for this long, the watermark moves on with the clock, so the last windows fire.",
        ),
        OptionSpec::new(
            "watermark.max-jump",
            Duration,
            "The largest step that one record may move the watermark by.",
        ),
        OptionSpec::new(
            "watermark.null-timestamp",
            Choice(&["fail", "drop"]),
            "`fail` or `drop`, for a record with no event time. Without it, the record is dropped if it is kept, by `--dropped` or a query on `` `t$dropped` ``, and otherwise the job fails.",
        ),
        OptionSpec::new(
            "scan.watermark.emit.strategy",
            Choice(&["on-event", "on-periodic"]),
            "`on-event` or `on-periodic`. The second applies only with `SET 'floodmark.order' = 'arrival'`.",
        ),
        OptionSpec::without_effect("scan.watermark.alignment.*", Text),
    ],
};

const CHANGELOG: OptionGroup = OptionGroup {
    name: "changelogs",
    direction: Direction::Source,
    specs: &[OptionSpec::new(
        BEFORE_IMAGE,
        Choice(&["full", "any"]),
        "`full` promises that every deletion and update holds the whole old row, so the scan keeps none",
    )
    .default("any")],
};

pub const LOOKUP_CACHE: &str = "lookup.cache";
/// How often a lookup join reads the whole table again.
pub const RELOAD_INTERVAL: &str = "lookup.full-cache.periodic-reload.interval";

const LOOKUP: OptionGroup = OptionGroup {
    name: "lookups",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new(LOOKUP_CACHE, Choice(&["none", "partial", "full"]), "For a `jdbc` table: `NONE` asks the database each time, `PARTIAL` keeps the keys that were used, and `FULL` reads the whole table, as is done with all others").default("NONE"),
        OptionSpec::new(RELOAD_INTERVAL, Duration, "Reads the whole table again this long after the last time. By default it is read once in each run."),
        OptionSpec::without_effect("lookup.full-cache.reload-strategy", Choice(&["periodic"])),
        OptionSpec::without_effect("lookup.full-cache.periodic-reload.schedule-mode", Text),
    ],
};

/// Whether a lookup join is to read all of a table that it could also ask for keys.
pub fn reads_whole_table(options: &Options) -> bool {
    options.get(LOOKUP_CACHE).is_some_and(|mode| mode.trim().eq_ignore_ascii_case("full"))
}

/// The job's workers share all sources and sinks.
const PARALLELISM: OptionGroup = OptionGroup {
    name: "parallelism",
    direction: Direction::Both,
    specs: &[
        OptionSpec::without_effect("scan.parallelism", Integer),
        OptionSpec::without_effect("sink.parallelism", Integer),
    ],
};
