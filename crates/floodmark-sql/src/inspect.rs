//! What is in a stored state: how many keys, the largest of them, and their entries.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use floodmark_base::{Result, bail};
use floodmark_expr::text::show_value;
use floodmark_expr::{DataType, Rows, SessionContext, Value, build_array};
use floodmark_operators::inspect::{EntryReader, Format};
use floodmark_planner::plan::{Column, Node, Plan};
use floodmark_runtime::StoredState;
use floodmark_state::checkpoint::CheckpointStore;
use floodmark_state::{Space, StateResources, Storage, scan_stored};

use crate::ResultInfo;

const BATCH_ROWS: usize = 1024;

pub struct KeyStatistics {
    pub keys: u64,
    /// Each with its bytes, the largest first.
    pub largest: Vec<(String, u64)>,
}

/// Reads one state of a checkpoint.
pub struct StateReader<'a> {
    state: &'a StoredState<'a>,
    resources: StateResources,
    /// `None` for a state of the Rust API, whose types only its program knows.
    entries: Option<EntryReader>,
}

/// The values of a key as the user writes them.
fn key_texts(entries: Option<&EntryReader>, key: &[u8]) -> Vec<String> {
    let typed = entries.and_then(|entries| Some((entries.key(key).ok()?, entries.key_fields())));
    let Some((values, fields)) = typed else { return vec![key.escape_ascii().to_string()] };
    let text = |(value, (_, data_type)): (&Value, &(String, DataType))| match value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) if &**text == "NULL" => "'NULL'".to_owned(),
        Value::String(text) => text.to_string(),
        value => show_value(value, data_type),
    };
    values.iter().zip(fields).map(text).collect()
}

impl<'a> StateReader<'a> {
    pub fn new(store: Arc<dyn CheckpointStore>, state: &'a StoredState<'a>) -> Result<Self> {
        let resources = StateResources {
            storage: Arc::new(Storage::new(None, Some(store), 0)),
            ..StateResources::unlimited()
        };
        Ok(Self {
            state,
            resources,
            entries: state.format.map(Format::read).transpose()?.map(EntryReader::new),
        })
    }

    pub fn statistics(&self, most_keys: usize) -> Result<KeyStatistics> {
        // Timers are ordered by time, so a key's are added up in a pass of their own.
        let mut timer_bytes = HashMap::<Vec<u8>, u64>::new();
        scan_stored(&self.resources, &self.state.sections, &[Space::Timers], |key, values| {
            *timer_bytes.entry(key.to_vec()).or_default() += values.bytes().len() as u64;
            Ok(())
        })?;
        let (mut keys, mut largest) = (0, BinaryHeap::new());
        let mut count = |key: &[u8], bytes: u64| {
            keys += 1;
            if largest.len() < most_keys || largest.peek().is_some_and(|Reverse((least, _))| *least < bytes) {
                largest.push(Reverse((bytes, key.to_vec())));
            }
            if largest.len() > most_keys {
                largest.pop();
            }
        };
        scan_stored(&self.resources, &self.state.sections, &[Space::Keys], |key, values| {
            count(key, values.bytes().len() as u64 + timer_bytes.remove(key).unwrap_or(0));
            Ok(())
        })?;
        timer_bytes.iter().for_each(|(key, bytes)| count(key, *bytes));
        let show = |Reverse((bytes, key)): Reverse<(u64, Vec<u8>)>| {
            (key_texts(self.entries.as_ref(), &key).join(", "), bytes)
        };
        Ok(KeyStatistics { keys, largest: largest.into_sorted_vec().into_iter().map(show).collect() })
    }

    /// The columns of its [entries](Self::entries).
    pub fn result_info(&self) -> ResultInfo {
        let untyped = || vec![("$key".to_owned(), DataType::STRING), ("$value".to_owned(), DataType::BYTES)];
        let column = |(name, data_type)| Column { name, data_type, time_attribute: None };
        let columns: Vec<_> = self
            .entries
            .as_ref()
            .map_or_else(untyped, EntryReader::columns)
            .into_iter()
            .map(column)
            .collect();
        let plan = Plan::new(Node::Values { rows: Vec::new() }, columns.clone());
        ResultInfo { print_table: None, columns, updating: false, plan, session: SessionContext::default() }
    }

    /// Gives the entries of the keys that begin with these values, and returns how many there were.
    pub fn entries(&mut self, wanted: &[String], mut take: impl FnMut(Rows) -> Result<()>) -> Result<u64> {
        let (columns, width) =
            (self.result_info().columns, self.entries.as_ref().map_or(1, |own| own.key_fields().len()));
        if wanted.len() > width {
            bail!(
                Invalid,
                "the key of this state has {}, so give --key at most as often",
                floodmark_base::show::plural(width as u64, "column")
            );
        }
        let (mut rows, mut count) = (Vec::<Vec<Value>>::new(), 0);
        let mut flush = |rows: &mut Vec<Vec<Value>>| {
            let column = |(index, own): (usize, &Column)| {
                build_array(&own.data_type, rows.iter().map(|row| &row[index]))
            };
            let batch =
                Rows::new(columns.iter().enumerate().map(column).collect::<Result<_>>()?, rows.len())?;
            count += rows.drain(..).len() as u64;
            if batch.is_empty() { Ok(()) } else { take(batch) }
        };
        scan_stored(&self.resources, &self.state.sections, &[Space::Keys, Space::Timers], |key, values| {
            let texts = || key_texts(self.entries.as_ref(), key);
            if !wanted.is_empty() && !texts().starts_with(wanted) {
                return Ok(());
            }
            match &mut self.entries {
                Some(entries) => rows.extend(entries.rows(key, values)?),
                None => rows.push(vec![
                    Value::String(key_texts(None, key).concat().into()),
                    Value::Bytes(values.bytes().into()),
                ]),
            }
            if rows.len() >= BATCH_ROWS { flush(&mut rows) } else { Ok(()) }
        })?;
        flush(&mut rows).map(|()| count)
    }
}
