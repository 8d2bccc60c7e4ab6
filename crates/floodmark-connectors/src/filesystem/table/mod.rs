//! The declaration of the connector `filesystem`.

mod bulk_file;
mod bulk_output;
mod partition_path;
mod sink;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_base::options::OptionKind::{Checked, Choice, Duration, Flag, Format, Size, Text};
use floodmark_base::options::{Direction, OptionGroup, OptionSpec, Options};
use floodmark_base::{Result, bail};
use floodmark_planner::plan::{Boundedness, Capabilities, Storage};
use floodmark_runtime::{Sink, Source};

use crate::table::{ConnectorFactory, ScanRequest, TableContext};

const MONITOR_INTERVAL: &str = "source.monitor-interval";

const OPTIONS: OptionGroup = OptionGroup {
    name: "filesystem",
    direction: Direction::Both,
    specs: &[
        OptionSpec::new("path", Text, "A local file, a folder with all that is under it, or a glob such as `logs/**/*.json.gz`. A sink takes a folder.").required(),
        OptionSpec::new("format", Format { prefix: "" }, "The [format](formats.md) of its records").required(),
        OptionSpec::new("partition.default-name", Text, "The folder name for NULL and the empty string. Hive's is read too.").default("__DEFAULT_PARTITION__"),
    ],
};

const SOURCE_OPTIONS: OptionGroup = OptionGroup {
    name: "filesystem source",
    direction: Direction::Source,
    specs: &[
        OptionSpec::new(
            MONITOR_INTERVAL,
            Duration,
            "Looks for new files and new lines this often, so that the table never ends",
        ),
        OptionSpec::new(
            "source.path.regex-pattern",
            Checked(source::check_pattern),
            "Reads only the files whose whole path matches",
        ),
        OptionSpec::without_effect("source.report-statistics", Choice(&["ALL", "NONE"])),
    ],
};

const SINK_OPTIONS: OptionGroup = OptionGroup {
    name: "filesystem sink",
    direction: Direction::Sink,
    specs: &[
        OptionSpec::new(
            "sink.rolling-policy.file-size",
            Size,
            "A file is closed by the row that takes it to this size.",
        )
        .default("128 mb"),
        OptionSpec::new(
            "sink.rolling-policy.rollover-interval",
            Duration,
            "A file stays open, and hidden, until the first checkpoint at which it is this old.",
        ),
        OptionSpec::new(
            "sink.rolling-policy.inactivity-interval",
            Duration,
            "The same, counted from its last row.",
        ),
        OptionSpec::new(
            "sink.partition-commit.policy.kind",
            Choice(&["success-file"]),
            "`success-file` makes an empty file in each folder that gets a file.",
        ),
        OptionSpec::new("sink.partition-commit.success-file.name", Text, "The name of that file.")
            .default("_SUCCESS"),
        OptionSpec::new(
            "sink.partition-commit.trigger",
            Choice(&["process-time"]),
            "It can be nothing else.",
        )
        .default("process-time"),
        OptionSpec::new(
            "sink.partition-commit.delay",
            Checked(sink::refuse_commit_delay),
            "It can be nothing else: a partition is committed with its files.",
        )
        .default("0 s"),
        OptionSpec::new(
            "auto-compaction",
            Checked(sink::refuse_compaction),
            "It can be nothing else. For larger files, set a rollover interval.",
        )
        .default("false"),
        OptionSpec::without_effect("compaction.file-size", Size),
        OptionSpec::without_effect("sink.shuffle-by-partition.enable", Flag),
        OptionSpec::without_effect("sink.rolling-policy.check-interval", Duration),
        OptionSpec::without_effect("sink.partition-commit.watermark-time-zone", Text),
        OptionSpec::without_effect("sink.partition-commit.policy.class", Text),
        OptionSpec::without_effect("sink.partition-commit.policy.class.parameters", Text),
        OptionSpec::without_effect("partition.time-extractor.*", Text),
    ],
};

pub(crate) struct Filesystem;

impl ConnectorFactory for Filesystem {
    fn name(&self) -> &'static str {
        "filesystem"
    }

    fn direction(&self) -> Direction {
        Direction::Both
    }

    fn options(&self) -> &'static [OptionGroup] {
        &[OPTIONS, SOURCE_OPTIONS, SINK_OPTIONS]
    }

    fn capabilities(&self, options: &Options, of_format: Capabilities) -> Capabilities {
        let is_watched = options.get(MONITOR_INTERVAL).is_some();
        let path = options.get("path").and_then(|path| local_path(path).ok());
        Capabilities {
            boundedness: if is_watched { Boundedness::Unbounded } else { Boundedness::Bounded },
            remedy_for_updates: Some(
                "use 'format' = 'debezium-json' to write the changes, or SET 'execution.runtime-mode' = 'batch' to \
                 write only the final rows",
            ),
            storage: path.into_iter().map(|path| Storage::Files(path.into())).collect(),
            discovery_option: is_watched.then_some(MONITOR_INTERVAL),
            ..of_format
        }
    }

    fn source(&self, context: TableContext<'_>, scan: &ScanRequest<'_>) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::source(context, scan)?))
    }

    fn sink(&self, context: TableContext<'_>) -> Result<Arc<dyn Sink>> {
        sink::sink(context)
    }

    fn prepare_for_survey(&self, options: &mut BTreeMap<String, String>, to_present_end: bool) {
        if to_present_end {
            options.remove(MONITOR_INTERVAL);
        }
    }
}

/// The path in a `path` option, which may be a `file:` URL.
fn local_path(option: &str) -> Result<&str> {
    match option.split_once("://") {
        Some(("file", path)) => Ok(path),
        Some((scheme, _)) => {
            bail!(Unsupported, "'{scheme}://' paths are not supported; the option 'path' must be local")
        }
        None if option.is_empty() => bail!(Invalid, "the option 'path' is empty"),
        None => Ok(option.strip_prefix("file:").unwrap_or(option)),
    }
}
