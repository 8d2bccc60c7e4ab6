//! Reading a table: its source, its computed columns and its watermarks.

use std::collections::HashMap;
use std::sync::Arc;

use floodmark_base::{Result, error};
use floodmark_connectors::table::{self as connectors, BEFORE_IMAGE, ScanRequest, options_of};
use floodmark_expr::{Evaluator, Expr, Field};
use floodmark_operators::calc::{self, Projection};
use floodmark_operators::changelog::{check, complete, retraction_order};
use floodmark_operators::common::exchange::RowsExchange;
use floodmark_operators::common::failing::{self, Site};
use floodmark_operators::common::transform::cloned;
use floodmark_operators::scan::{Generator, Holding, Prepare};
use floodmark_planner::plan::{Changelog, ColumnSource, Plan, Storage, Table, TableColumn, Watermark};
use floodmark_runtime::{SourceSpec, Stream, WatermarkSpec};

use super::Builder;
use super::order::Reader;
use super::read_fields::ReadColumns;
use super::time_options::read_time_options;

/// The rows of a table as its source gives them.
#[derive(Clone)]
pub(super) struct Scanned {
    pub(super) stream: Stream,
    pub(super) name: String,
    /// The table's columns that the stream has: those asked for, and then any others of `key`.
    pub(super) columns: Vec<usize>,
    /// Where the primary key is among them, if it is needed to [`complete`] the changes.
    pub(super) key: Option<Vec<usize>>,
}

impl Scanned {
    /// The reader that stands for all who get the same [changes](Self::changes_for) as this one.
    pub(super) fn reader_served(&self, scan: &Plan, reader: Reader, is_live: bool) -> Reader {
        match reader {
            Reader::Retracting if is_live && matches!(scan.changelog, Changelog::Retract { .. }) => reader,
            Reader::Any if is_live && self.key.is_some() => reader,
            Reader::Versions if self.key.is_some() && self.columns.len() == scan.columns.len() => reader,
            _ => Reader::Sequence,
        }
    }

    /// The changes of `scan`, as a reader needs them.
    pub(super) fn changes_for(
        &self,
        builder: &mut Builder<'_>,
        scan: &Plan,
        table: &Table,
        projection: &[usize],
        reader: Reader,
    ) -> Stream {
        let reader = self.reader_served(scan, reader, builder.graph.is_live(self.stream));
        // A temporal join ends a version at its retraction's own time.
        let repeats_metadata = builder.kept_tables.contains(&table.declaration_index)
            && (reader == Reader::Retracting || !builder.versioned_tables.contains(&table.declaration_index));
        // The hashes of rows would outlast any time to live.
        let orders_retractions =
            reader == Reader::Retracting && builder.environment.hinted_ttl_ms(None).is_none();
        let demand = builder.position_demands.of(scan);
        let (name, spec) = match &self.key {
            Some(key) if reader != Reader::Versions => {
                let (stream, width) = (self.stream, scan.columns.len());
                let read = complete::Changes {
                    stream,
                    name: &self.name,
                    table,
                    columns: &self.columns,
                    width,
                    key,
                    repeats_metadata,
                };
                let (name, spec) = complete::spec(&read, orders_retractions, demand, &builder.environment);
                // A retraction of an unknown row is passed on, so its row must not be in a file that is yet to be read. A
                // file holds nothing up once it has been.
                (name, if is_in_files(table) && !orders_retractions { spec } else { spec.without_waiting() })
            }
            _ if orders_retractions => retraction_order::spec(self.stream, scan, table, projection, demand),
            _ => return self.stream,
        };
        builder.graph.operator(&name, spec)
    }
}

/// The columns of a table that `projection` lists.
pub(super) fn build(
    builder: &mut Builder<'_>,
    scan: &Plan,
    table: &Arc<Table>,
    projection: &[usize],
) -> Result<Scanned> {
    let mut notes = Vec::new();
    let options = read_time_options(table, &builder.options, builder.session(), &mut notes);
    let options = builder.check_table(table, options.map_err(|error| vec![error])).unwrap_or_default();
    builder.diagnostics.extend(notes);
    builder.check_table(table, check_before_image(table));
    let exclusive = check_exclusive(table, &mut builder.exclusive);
    builder.check_table(table, exclusive);

    // The columns that the scan makes: those asked for, and then those that only it needs.
    let keeps_records = builder.drops.keeps_records_of(table);
    let mut made = projection.to_vec();
    let keeps_metadata = builder.kept_tables.contains(&table.declaration_index)
        && table.has_retractions()
        && projection
            .iter()
            .flat_map(|&column| table.metadata_in(column))
            .any(|key| table.capabilities.metadata_of_changes.contains(&key));
    if keeps_metadata && table.primary_key.is_none() {
        let problem = error!(
            Invalid,
            "the job keeps metadata that a retraction does not repeat, such as 'op_ts'; declare the PRIMARY KEY, by which it is remembered"
        );
        builder.check_table::<()>(table, Err(vec![problem]));
    }
    let key = table.primary_key.as_ref().filter(|_| table.may_retract_in_part() || keeps_metadata);
    let key: Option<Vec<_>> = key.map(|key| key.iter().map(|&column| place(&mut made, column)).collect());
    let kept = made.clone();
    let watermark = table.watermark.as_ref().map(|watermark| Watermark {
        column: place(&mut made, watermark.column),
        expression: watermark.expression.remap_columns(|column| place(&mut made, column)),
    });
    // The rest are for the record and the check of retractions alone, and must not fail a job that works without it.
    let needed = made.len();
    let record =
        keeps_records.then(|| (0..table.columns.len()).map(|column| place(&mut made, column)).collect());
    let is_checked = table.may_retract_in_part()
        && key.is_none()
        && builder.accumulated_tables.contains(&table.declaration_index);
    let physical =
        (0..table.columns.len()).filter(|&column| table.columns[column].source == ColumnSource::Physical);
    let checked: Option<Vec<_>> =
        is_checked.then(|| physical.map(|column| place(&mut made, column)).collect());
    let expressions: Vec<_> = made.iter().map(|&index| table.column_expr(index)).collect();
    let mut read: Vec<_> = expressions.iter().flat_map(Expr::columns).collect();
    read.sort_unstable();
    read.dedup();
    let strict: Vec<_> = expressions[..needed].iter().flat_map(Expr::columns).collect();
    let tolerated = read.iter().filter(|index| !strict.contains(index));
    let tolerated = tolerated.map(|&index| table.columns[index].column.name.as_str()).collect();
    let wanted = builder.read_columns.get(&std::ptr::from_ref(scan)).filter(|_| !keeps_records);
    let narrowed = wanted
        .map_or_else(Vec::new, |wanted| narrowed_columns(table, &expressions, wanted, watermark.as_ref()));
    // A row that is filtered out still moves the watermark.
    let filter =
        builder.scan_filters.get(&std::ptr::from_ref(scan)).filter(|_| watermark.is_none() && !keeps_records);
    let filter =
        filter.map(|filter| filter.replace(&mut |part| Some(expressions[part.as_column()?].clone())));
    let filter =
        filter.map(|filter| filter.remap_columns(|index| read.partition_point(|&other| other < index)));
    // Watermarks would interleave the files, and so put a change before the one that it takes back.
    let is_one_log = table.has_retractions()
        && is_in_files(table)
        && !(watermark.is_some() && builder.timed_tables.contains(&table.declaration_index));
    let mut read =
        ScanRequest { columns: read, narrowed, tolerated, knows_old_rows: key.is_some(), is_one_log, filter };

    let name = builder.unique_name(&table.name);
    let (mut stream, is_registered) = source(builder, &name, table, &mut read);
    let session = builder.session().clone();
    let from_read =
        |expr: &Expr| expr.remap_columns(|index| read.columns.partition_point(|&other| other < index));
    let step = format!("read {name}");
    let log = builder.drops.log_for_table(&step, table);
    let expressions: Vec<_> = expressions.iter().map(from_read).collect();
    let by_key = table.is_upsert() || key.is_some();
    // A version that a temporal join has read is never taken back.
    let is_retractable =
        (by_key || table.has_retractions()) && !builder.versioned_tables.contains(&table.declaration_index);
    let holding = Site::of(&expressions[..needed]).filter(|_| is_retractable).map(|site| {
        let key = table
            .primary_key
            .iter()
            .flatten()
            .map(|column| read.columns.partition_point(|other| other < column));
        if by_key { Holding::ByKey(site.of_columns(key.collect())) } else { Holding::ByValues(site) }
    });
    let holds_back = holding.is_some();
    let prepare = Prepare {
        holding,
        table: Arc::clone(table),
        projection: Projection::new(&expressions, &session)?.tolerating_from(needed),
        time_column: watermark.as_ref().map(|watermark| watermark.column),
        drops_null_times: options.drops_null_times.unwrap_or(keeps_records),
        passes_untimed_retractions: by_key,
        record,
        log,
    };
    stream = builder.graph.transform(&step, stream, cloned(prepare));
    builder.drops.gather(builder.graph, stream, 1);
    if holds_back && by_key {
        let notes = builder.graph.port(stream, failing::PORT);
        builder.graph.operator(&format!("Failing rows of {name}"), failing::last_by_key_spec(&name, notes));
    } else if holds_back {
        builder.failing_sites.push(stream);
    }

    if let Some(columns) = checked {
        let has_end = builder.graph.is_bounded(stream);
        let counts =
            builder.graph.transform(&format!("NULLs in {name}"), stream, check::count_nulls(table, columns));
        builder.graph.operator(&format!("changes of {name}"), check::balance(&name, table, counts, has_end));
    }

    stream = match watermark.filter(|_| !is_one_log) {
        Some(Watermark { column, expression }) => {
            let generator = Generator {
                time_column: column,
                time_type: table.columns[made[column]].column.data_type.clone(),
                expression: Evaluator::new(&expression, &session)?,
                kept: (0..kept.len()).collect(),
                has_snapshot: options.watermarks.progress_delay.is_some(),
            };
            let mut spec = WatermarkSpec::new(options.watermarks, move |_| Ok(Box::new(generator.clone())));
            if is_registered {
                let columns: Vec<_> = made.iter().map(|&index| table.columns[index].column.clone()).collect();
                spec = spec.gathering(RowsExchange::new(&columns, &[]));
            }
            builder.graph.watermarks(&format!("WATERMARK of {name}"), stream, spec)
        }
        None if made.len() == kept.len() => stream,
        None => {
            let types = kept.iter().map(|&index| table.columns[index].column.data_type.clone());
            let kept = types.enumerate().map(|(index, data_type)| Expr::column(index, data_type)).collect();
            builder.graph.transform("SELECT", stream, calc::spec(made.len(), None, &[kept], &session)?)
        }
    };
    Ok(Scanned { stream, name, columns: kept, key })
}

/// The ROW columns of which the scan's `expressions` need only some fields, since only the parts `wanted` of them are read.
fn narrowed_columns(
    table: &Table,
    expressions: &[Expr],
    wanted: &ReadColumns,
    watermark: Option<&Watermark>,
) -> Vec<Field> {
    let (mut wanted, mut read) = (wanted.clone(), ReadColumns::default());
    watermark.into_iter().for_each(|watermark| wanted.add_whole(&watermark.expression));
    for (index, expr) in expressions.iter().enumerate() {
        match wanted.of(index) {
            Some(parts) => read.add(expr, parts.clone()),
            None => read.add_whole(expr),
        }
    }
    let narrowed = table.columns.iter().enumerate().filter_map(|(index, TableColumn { column, .. })| {
        let data_type = read.of(index)?.narrow(&column.data_type);
        (data_type != column.data_type).then(|| Field::new(&column.name, data_type))
    });
    narrowed.collect()
}

fn is_in_files(table: &Table) -> bool {
    table.capabilities.storage.iter().any(|storage| matches!(storage, Storage::Files(_)))
}

/// Where a column is among those that are made. It is added if it is not yet.
fn place(made: &mut Vec<usize>, column: usize) -> usize {
    made.iter().position(|&other| other == column).unwrap_or_else(|| {
        made.push(column);
        made.len() - 1
    })
}

/// The stream of the columns `read`, and whether it is the host's, which has all the physical ones.
fn source(
    builder: &mut Builder<'_>,
    name: &str,
    table: &Table,
    read: &mut ScanRequest<'_>,
) -> (Stream, bool) {
    if let Some(stream) = builder.host.as_mut().and_then(|host| host.table(builder.graph, table)) {
        read.columns = table.written_columns().map(|(index, _)| index).collect();
        return (stream, true);
    }
    let source = match &builder.options.test_case {
        Some(case) => case.source(table, &read.columns, builder.session()).map_err(|error| vec![error]),
        None => connectors::source(table, read, builder.session()),
    };
    let source = source.and_then(|source| {
        if builder.options.is_batch && !source.is_bounded() {
            return Err(vec![error!(Invalid, "batch mode needs input that ends, and this table does not")]);
        }
        Ok(source)
    });
    let Some(source) = builder.check_table(table, source) else { return (builder.graph.union(&[]), false) };
    let streams =
        builder.graph.source(name, SourceSpec { source, declaration_index: table.declaration_index });
    builder.drops.gather_malformed(builder.graph, name, table, streams.malformed);
    (streams.rows, false)
}

fn check_exclusive(
    table: &Table,
    taken: &mut HashMap<String, String>,
) -> Result<(), Vec<floodmark_base::Error>> {
    let (Some(key), options) = (table.capabilities.exclusive_option, options_of(table)) else {
        return Ok(());
    };
    let name = [key, "hostname", "port"].map(|key| options.get(key).unwrap_or_default()).join(" ");
    let conflict =
        |other| vec![error!(Invalid, "a scan of `{other}` has the same '{key}', and each needs its own")];
    taken.insert(name, table.name.clone()).map(conflict).map_or(Ok(()), Err)
}

fn check_before_image(table: &Table) -> Result<(), Vec<floodmark_base::Error>> {
    if table.options.contains_key(BEFORE_IMAGE) && !table.has_retractions() {
        return Err(vec![error!(
            Invalid,
            "the option '{BEFORE_IMAGE}' needs a format of changes, such as 'debezium-json'"
        )]);
    }
    Ok(())
}
