//! Finds the position in the log that a snapshot stands for, without a lock.
//!
//! MySQL does not tell. But transactions become visible in the order of the log, so the position is between the log's end before
//! the snapshot began and its end after that. It is the one at which the rows that were changed in between are as the snapshot has them.

use std::collections::HashMap;
use std::time::Duration;

use super::STATEMENT_ROWS;
use crate::database::cdc::log::{Changes, Event, LogReader, Position};
use crate::database::cells::{Cells, Key};
use crate::database::connection::{Attempt, Connection};
use crate::database::schema::ServerTable;
use crate::database::select::{Condition, Select};

type Row = Vec<Option<Vec<u8>>>;

/// One key's row, where it has one.
struct Versions {
    in_log: Option<Row>,
    in_snapshot: Option<Row>,
}

fn row(cells: &Cells, row: usize) -> Row {
    cells.row(row).map(|cell| cell.map(<[u8]>::to_vec)).collect()
}

/// `snapshot` is in its transaction, and `log` at `low`. The log's rows have the `columns` and then the key.
/// `None` if no position fits.
pub(super) fn locate(
    snapshot: &mut dyn Connection,
    log: &mut dyn LogReader,
    [low, high]: [Position; 2],
    tables: &[&ServerTable],
    columns: &[String],
) -> Attempt<Option<Position>> {
    let mut events = Vec::new();
    let mut checked = 0;
    while !events[checked..]
        .iter()
        .any(|event| matches!(event, Event::Reached(position) if *position >= high))
    {
        checked = events.len();
        log.read(snapshot, Duration::from_secs(1), &mut events)?;
    }
    let table_of = |changes: &Changes| tables.iter().position(|table| table.name == changes.table.name);
    let mut keys = HashMap::<(usize, Key), Versions>::new();
    for event in &events {
        let Event::Changes(changes) = event else { continue };
        let Some(table) = table_of(changes) else { continue };
        for (index, kind) in changes.kinds.iter().enumerate() {
            let first = || Versions {
                in_log: (!kind.is_addition()).then(|| row(&changes.rows, index)),
                in_snapshot: None,
            };
            keys.entry((table, changes.rows.key(index, columns.len()))).or_insert_with(first);
        }
    }
    for (index, table) in tables.iter().enumerate() {
        let wanted: Vec<_> =
            keys.keys().filter(|(own, _)| *own == index).map(|(_, key)| key.clone()).collect();
        let read = [table.columns(columns)?, table.key.clone()].concat();
        for some in wanted.chunks(STATEMENT_ROWS) {
            let mut cells = Cells::new(table.key.len());
            some.iter().for_each(|key| cells.push_row(key.iter().map(|value| Some(&value[..]))));
            let found = Select { is_like_log: true, ..Select::new(table, &read) }
                .with(Condition::In(table.key.clone(), cells))
                .all(snapshot)?;
            for place in 0..found.len() {
                keys.entry((index, found.key(place, columns.len())))
                    .and_modify(|versions| versions.in_snapshot = Some(row(&found, place)));
            }
        }
    }
    let differs = |versions: &Versions| usize::from(versions.in_log != versions.in_snapshot);
    let mut differences: usize = keys.values().map(differs).sum();
    if differences == 0 {
        return Ok(Some(low));
    }
    for event in &events {
        match event {
            Event::Reached(position) if differences == 0 => return Ok(Some(*position)),
            Event::Changes(changes) => {
                for (index, kind) in changes.kinds.iter().enumerate() {
                    let Some(versions) = table_of(changes)
                        .and_then(|table| keys.get_mut(&(table, changes.rows.key(index, columns.len()))))
                    else {
                        continue;
                    };
                    differences -= differs(versions);
                    versions.in_log = kind.is_addition().then(|| row(&changes.rows, index));
                    differences += differs(versions);
                }
            }
            _ => {}
        }
    }
    Ok(None)
}
