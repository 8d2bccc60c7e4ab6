//! Records to files.

use std::fmt::{Display, Write as _};
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use floodmark_base::error;
use floodmark_connectors::filesystem::sink;
use floodmark_connectors::filesystem::sink::{FileEncoder, FileFormat, RollingPolicy, push_escaped};
use hashbrown::HashMap;

use super::{IntoSink, SinkNode};
use crate::data::Stamped;
use crate::{BoxError, Data, Internal, Result};

/// Appends a record and its line break. The flag asks for a header first.
type WriteLine<T> = fn(&T, bool, &mut Vec<u8>) -> Result<(), BoxError>;
type WritePartitionValue<T> = Box<dyn Fn(&T, &mut String) -> std::fmt::Result + Send + Sync>;

/// Writes a line per record to files in a folder, exactly once.
///
/// A file is hidden, behind a leading dot, until it is committed: at a
/// [checkpoint](crate::StreamExecutionEnvironment::with_checkpoints), or at the end of the job.
///
/// ```
/// use floodmark::sink::FileSink;
///
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Sale { shop: String, cents: u64 }
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let out = folder.path();
/// let env = floodmark::StreamExecutionEnvironment::new();
/// env.from_data([Sale { shop: "north".into(), cents: 250 }])
///     .sink_to(FileSink::csv(out).with_csv_header().partitioned_by("shop", |sale: &Sale| sale.shop.clone()));
/// env.execute()?;
///
/// let file = std::fs::read_dir(out.join("shop=north"))?.next().unwrap()?;
/// assert_eq!(std::fs::read_to_string(file.path())?, "shop,cents\nnorth,250\n");
/// # Ok::<(), floodmark::BoxError>(())
/// ```
#[must_use]
pub struct FileSink<T> {
    folder: PathBuf,
    rolling: RollingPolicy,
    format: RecordFiles<T>,
}

opaque_debug!(FileSink<T>);

impl<T: Data> FileSink<T> {
    /// Writes each record as JSON.
    pub fn json(folder: impl Into<PathBuf>) -> Self {
        Self::new(folder.into(), "json", |record, _, out| {
            serde_json::to_writer(&mut *out, record)?;
            out.push(b'\n');
            Ok(())
        })
    }

    /// Writes the fields of each record, which must not be nested, between commas.
    pub fn csv(folder: impl Into<PathBuf>) -> Self {
        Self::new(folder.into(), "csv", |record, with_header, out| {
            let mut writer =
                csv::WriterBuilder::new().has_headers(with_header).buffer_capacity(128).from_writer(out);
            writer.serialize(record)?;
            Ok(writer.flush()?)
        })
    }

    /// Writes each record as it displays.
    pub fn lines(folder: impl Into<PathBuf>) -> Self
    where
        T: Display,
    {
        Self::new(folder.into(), "txt", |record, _, out| Ok(writeln!(out, "{record}")?))
    }

    fn new(folder: PathBuf, extension: &'static str, write_line: WriteLine<T>) -> Self {
        let format = RecordFiles { extension, write_line, has_header: false, partitions: Vec::new() };
        Self { folder, rolling: RollingPolicy::default(), format }
    }

    /// Starts each CSV file with the names of the record's fields.
    pub fn with_csv_header(mut self) -> Self {
        self.format.has_header = true;
        self
    }

    /// Puts each record in the subfolder `name=value`. Each further call adds a level.
    #[doc(alias = "with_bucket_assigner")]
    pub fn partitioned_by<V: Display>(
        mut self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.format
            .partitions
            .push((name.into(), Box::new(move |record, text| write!(text, "{}", value(record)))));
        self
    }

    /// Closes a file once it has this size, which is 128 MiB by default.
    pub fn with_max_file_size(mut self, bytes: u64) -> Self {
        self.rolling.file_size_bytes = bytes.try_into().unwrap_or(usize::MAX);
        self
    }

    /// Keeps a file open, and hidden, until the first checkpoint at which it is this old.
    pub fn with_rollover_interval(mut self, age: Duration) -> Self {
        self.rolling.rollover = Some(age);
        self
    }

    /// Keeps a file open, and hidden, until the first checkpoint at which it has had no record for this long.
    pub fn with_inactivity_interval(mut self, pause: Duration) -> Self {
        self.rolling.inactivity = Some(pause);
        self
    }
}

impl<T: Data> IntoSink for FileSink<T> {
    type Record = T;

    fn into_sink(self, _: Internal) -> Result<SinkNode> {
        // Not named by its folder, so that pending files are still committed after that has changed.
        let folder = self.folder.display().to_string();
        Ok(SinkNode::new("files", sink::FileSink::new(self.folder, self.format, self.rolling))
            .writing_to(folder))
    }
}

struct RecordFiles<T> {
    extension: &'static str,
    write_line: WriteLine<T>,
    has_header: bool,
    partitions: Vec<(String, WritePartitionValue<T>)>,
}

impl<T: Data> FileFormat for RecordFiles<T> {
    type Batch = Vec<Stamped<T>>;

    fn extension(&self) -> &str {
        self.extension
    }

    fn is_row_by_row(&self) -> bool {
        true
    }

    fn partition(&self, batch: &Self::Batch) -> Result<Vec<(String, Vec<u32>)>> {
        let mut folders = HashMap::<String, Vec<u32>>::new();
        let (mut folder, mut value) = (String::new(), String::new());
        for (row, Stamped(record, _)) in (0..).zip(batch) {
            folder.clear();
            for (name, write_value) in &self.partitions {
                value.clear();
                write_value(record, &mut value)
                    .map_err(|_| error!(Function, "cannot display a record's {name}"))?;
                push_escaped(&mut folder, name);
                folder.push('=');
                push_escaped(&mut folder, &value);
                folder.push('/');
            }
            folders.entry_ref(folder.as_str()).or_default().push(row);
        }
        Ok(folders.into_iter().collect())
    }

    fn encoder(&self) -> Result<Box<dyn FileEncoder<Self::Batch>>> {
        Ok(Box::new(RecordFile { write_line: self.write_line, needs_header: self.has_header }))
    }
}

struct RecordFile<T> {
    write_line: WriteLine<T>,
    needs_header: bool,
}

impl<T> FileEncoder<Vec<Stamped<T>>> for RecordFile<T> {
    fn encode(
        &mut self,
        batch: &Vec<Stamped<T>>,
        rows: &[u32],
        out: &mut Vec<u8>,
        full_at: usize,
    ) -> Result<usize> {
        for (index, &row) in rows.iter().enumerate() {
            (self.write_line)(&batch[row as usize].0, std::mem::take(&mut self.needs_header), out)
                .map_err(|cause| error!(Data, "cannot write a record: {cause}").caused_by(cause))?;
            if out.len() >= full_at {
                return Ok(index + 1);
            }
        }
        Ok(rows.len())
    }
}
