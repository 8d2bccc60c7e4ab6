//! What the rows of a plan are, traced back to the columns of its tables.
//!
//! Names say little about state. `SUM(x)` is another sum when `x` is now `price * 2`, and the same one when `x` is now
//! called `y`. So each column gets a [`Term`] that is made of tables' columns alone, whatever aliases and subqueries lie
//! between, and the rows of each plan get one too.
//!
//! A filter over append-only rows leaves no trace: changing it only changes which later rows count. One over updating rows
//! does, because a row that the old filter let in could be retracted past the new one.
//!
//! An [exact](Lineage::exact) lineage has every condition. It tells whether a state is what the query would have made of the whole past.
//!
//! A `UNION ALL` has a *branch* for each input, and so has every plan after it. One more append-only branch is then a new query that
//! adds to the same state, and not a change to the others.
//!
//! Checkpoints hold the hashes. A change to how they are made, or to the plan of a query, needs a migration.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use floodmark_expr::Expr;

use super::shape::width;
use super::{
    Aggregate, ColumnSource, Join, JoinKind, JoinStrategy, MatchRecognize, Node, OverOrder, PatternValue,
    Plan, SortKey, Table, Term, UNUSED, WindowKind, Windowing,
};

/// More branches than this are taken as one.
const MOST_BRANCHES: usize = 64;

/// The rows that come one way from the tables.
#[derive(Clone)]
struct Branch {
    /// The last table or operator that has made them.
    origin: Term,
    /// The conditions since then that could have let a retracted row in.
    filters: BTreeSet<Term>,
    columns: Vec<Term>,
}

/// What a state depends on: each term with its role.
pub type Parts = Vec<(String, Term)>;

fn numbered(role: &str, terms: impl IntoIterator<Item = Term>) -> impl Iterator<Item = (String, Term)> {
    terms.into_iter().zip(1..).map(move |(term, number)| (format!("{role} {number}"), term))
}

impl Branch {
    fn new(origin: Term, columns: Vec<Term>) -> Self {
        Self { origin, filters: BTreeSet::new(), columns }
    }

    fn rows(&self) -> Term {
        if self.filters.is_empty() {
            return self.origin.clone();
        }
        let filters = Term::set(self.filters.iter().cloned());
        Term::new(format_args!("where {filters}, of {}", self.origin), "where", [&self.origin, &filters])
    }

    fn pick(&self, columns: &[usize]) -> Vec<Term> {
        columns.iter().map(|&column| self.columns[column].clone()).collect()
    }

    fn order(&self, keys: &[SortKey]) -> Term {
        let term = |key: &SortKey| {
            let (column, way) = (&self.columns[key.column], if key.descending { " DESC" } else { "" });
            Term::new(format_args!("{column}{way}"), format_args!("{way} {}", key.nulls_first), [column])
        };
        Term::list(&keys.iter().map(term).collect::<Vec<_>>())
    }

    fn aggregate(&self, call: &Aggregate) -> Term {
        let arguments = call.arguments.iter().chain(&call.filter).map(|&column| &self.columns[column]);
        if arguments.clone().any(Term::is_unused) {
            return Term::unused();
        }
        Term::new(
            call.show(&|column| self.columns[column].to_string()),
            call.show(&|_| String::new()),
            arguments,
        )
    }

    fn windows(&self, windowing: Windowing) -> Term {
        let (time, kind) = match windowing {
            Windowing::ByTime { time_column, kind, .. } => (&self.columns[time_column], kind),
            Windowing::Attached(window) => return self.columns[window.start_column].clone(),
        };
        let shape = match kind {
            WindowKind::Tumble { size_ms, offset_ms } => format!("TUMBLE {size_ms} {offset_ms}"),
            WindowKind::Hop { size_ms, slide_ms, offset_ms } => {
                format!("HOP {size_ms} {slide_ms} {offset_ms}")
            }
            WindowKind::Cumulate { max_size_ms, step_ms, offset_ms } => {
                format!("CUMULATE {max_size_ms} {step_ms} {offset_ms}")
            }
            WindowKind::Session { gap_ms } => format!("SESSION {gap_ms}"),
        };
        Term::new(format_args!("windows on {time} ({shape})"), &shape, [time])
    }

    fn filter(&mut self, condition: &Expr, columns: &[Term]) {
        match condition.as_call() {
            Some(("AND", conditions)) => {
                conditions.iter().for_each(|condition| self.filter(condition, columns));
            }
            _ => _ = self.filters.insert(Term::of(condition, columns)),
        }
    }

    /// The rows of an operator that goes by `keys` and an `order`, and what its state depends on besides its values.
    fn keyed(&self, name: &str, keys: &[usize], order: Option<Term>) -> (Term, Parts) {
        let (rows, set) = (self.rows(), Term::set(self.pick(keys)));
        let by = if keys.is_empty() { String::new() } else { format!(" by {set}") };
        let origin = Term::new(format_args!("{name}{by}"), name, [&rows, &set].into_iter().chain(&order));
        let parts = numbered("key", self.pick(keys)).chain(order.map(|order| ("order".to_owned(), order)));
        (origin, parts.chain([("rows".to_owned(), rows)]).collect())
    }

    fn aggregated(&self, keys: &[usize], calls: &[Aggregate], windows: Option<Term>) -> (Self, Parts) {
        let (origin, mut parts) = self.keyed("the groups", keys, windows);
        let calls: Vec<_> = calls.iter().map(|call| self.aggregate(call)).collect();
        let columns =
            self.pick(keys).into_iter().chain(calls.iter().map(|call| call.within(&origin))).collect();
        parts.extend(numbered("aggregate", calls));
        (Self::new(origin, columns), parts)
    }

    /// For an operator that keeps whole rows, and passes them on.
    fn kept(&self, name: &str, keys: &[usize], order: Option<Term>) -> (Self, Parts) {
        let (origin, mut parts) = self.keyed(name, keys, order);
        parts.extend(numbered("column", self.columns.clone()));
        (Self::new(origin, self.columns.clone()), parts)
    }

    fn matched(&self, search: &MatchRecognize, is_exact: bool) -> (Self, Parts) {
        let order = Term::list(&[self.columns[search.time_column].clone(), self.order(&search.then_by)]);
        let (matches, parts) = self.kept("the matches", &search.partition_by, Some(order));
        let value = |value: &PatternValue| {
            let (place, variable, term) = match value {
                PatternValue::First { variable, column, offset } => {
                    (format!("FIRST {offset}"), variable, self.columns[*column].clone())
                }
                PatternValue::Last { variable, column, offset } => {
                    (format!("LAST {offset}"), variable, self.columns[*column].clone())
                }
                PatternValue::Aggregate { variable, aggregate } => {
                    (String::new(), variable, self.aggregate(aggregate))
                }
                PatternValue::MatchTime => return Term::leaf("the time of the match"),
            };
            Term::new(&term, format_args!("{place} {}", variable.map_or(0, |index| index + 1)), [&term])
        };
        let values: Vec<_> = search.values.iter().map(value).collect();
        let measures =
            search.measures.iter().map(|measure| Term::of(measure, &values).within(&matches.origin));
        let columns = self.pick(&search.partition_by).into_iter().chain(measures).collect();
        let mut output = Self::new(matches.origin, columns);
        for (element, index) in search.pattern.iter().zip(0..).filter(|_| is_exact) {
            let conditions: Vec<_> = element.condition.iter().map(|own| Term::of(own, &values)).collect();
            output.filters.insert(Term::new("", format_args!("{index} {:?}", search.within_ms), &conditions));
        }
        (output, parts)
    }

    /// What a node with this one input makes of it. Columns that it adds after these need no term of their own.
    fn through(&self, plan: &Plan, is_exact: bool) -> (Self, Parts) {
        let stateless = |origin, columns| (Self::new(origin, columns), Parts::new());
        let project =
            |exprs: &[Expr]| exprs.iter().map(|expr| Term::of(expr, &self.columns)).collect::<Vec<_>>();
        match &plan.node {
            Node::Calc { input, filter, projection } => {
                let mut output = Self { columns: project(projection), ..self.clone() };
                filter
                    .iter()
                    .filter(|_| is_exact || input.is_updating())
                    .for_each(|filter| output.filter(filter, &self.columns));
                (output, Parts::new())
            }
            Node::Expand { projections, .. } => {
                let sets: Vec<_> = projections.iter().map(|projection| project(projection)).collect();
                let column =
                    |index: usize| Term::list(&Vec::from_iter(sets.iter().map(|set| set[index].clone())));
                stateless(self.rows(), (0..plan.columns.len()).map(column).collect())
            }
            Node::Unnest { collection, keep_empty, .. } => {
                let (collection, rows) = (Term::of(collection, &self.columns), self.rows());
                let text = format_args!("the elements of {collection}");
                stateless(Term::new(text, keep_empty, [&rows, &collection]), self.columns.clone())
            }
            Node::WindowTable { windowing, partition_by, .. } => stateless(
                self.keyed("the windows", partition_by, Some(self.windows(*windowing))).0,
                self.columns.clone(),
            ),
            Node::WindowAggregate { windowing, keys, aggregates, properties, .. } => {
                let (mut output, parts) = self.aggregated(keys, aggregates, Some(self.windows(*windowing)));
                output
                    .columns
                    .extend(properties.iter().map(|own| Term::leaf(own.name()).within(&output.origin)));
                (output, parts)
            }
            Node::GroupAggregate { keys, aggregates, .. } => self.aggregated(keys, aggregates, None),
            Node::ChangelogNormalize { key, .. } => self.kept("the last rows", key, None),
            Node::Rank(rank) => {
                self.kept("the top rows", &rank.partition_by, Some(self.order(&rank.order_by)))
            }
            Node::Deduplicate { keys, time_column, .. } => {
                self.kept("the unique rows", keys, Some(self.columns[*time_column].clone()))
            }
            Node::TimeSort { time_column, then_by, .. } => {
                self.kept("the sorted rows", &[*time_column], Some(self.order(then_by)))
            }
            Node::Over(over) => {
                let order = match &over.order {
                    OverOrder::Time { column } => self.columns[*column].clone(),
                    OverOrder::Sorted { keys, .. } => self.order(keys),
                };
                let (mut output, mut parts) = self.kept("the rows of OVER", &over.partition_by, Some(order));
                let calls: Vec<_> = over.aggregates.iter().map(|call| self.aggregate(call)).collect();
                output.columns.extend(calls.iter().map(|call| call.within(&output.origin)));
                parts.extend(numbered("aggregate", calls));
                (output, parts)
            }
            Node::MatchRecognize(search) => self.matched(search, is_exact),
            Node::Scan { .. } | Node::Values { .. } | Node::Union { .. } | Node::Join(_) => {
                (self.clone(), Parts::new())
            }
        }
    }

    fn joined(left: &Self, right: &Self, join: &Join, condition_counts: bool) -> (Self, Parts) {
        let pair = |(&a, &b): (&usize, &usize)| {
            let (a, b) = (&left.columns[a], &right.columns[b]);
            Term::new(format_args!("{a} = {b}"), "key", [a, b])
        };
        let with_nulls = |(key, null_matches): (Term, &bool)| match null_matches {
            true => Term::new(format_args!("{key}, or both NULL"), "or NULL", [&key]),
            false => key,
        };
        let keys = join.left_keys.iter().zip(&join.right_keys).map(pair);
        let keys: Vec<_> = keys.zip(&join.null_matches).map(with_nulls).collect();
        let times = match join.strategy {
            JoinStrategy::Interval { left_time, right_time, .. }
            | JoinStrategy::Temporal { left_time, right_time, .. } => Some(pair((&left_time, &right_time))),
            _ => None,
        };
        let (rows, on) = ([left.rows(), right.rows()], Term::set(keys.clone()));
        let text = format_args!("the join of {} and {}", rows[0], rows[1]);
        // Both sides may have the same column of one table.
        let side = if left.origin == right.origin { " on the right" } else { "" };
        let of_right =
            right.columns.iter().map(|column| Term::new(format_args!("{column}{side}"), "right", [column]));
        let mut output = Self::new(
            Term::new(text, "join", rows.iter().chain([&on])),
            left.columns.iter().cloned().chain(of_right).collect(),
        );
        // An outer interval join remembers which rows have found a partner.
        let remembers_matches =
            join.kind != JoinKind::Inner && matches!(join.strategy, JoinStrategy::Interval { .. });
        if let Some(condition) = join.condition.as_ref().filter(|_| condition_counts || remembers_matches) {
            output.filter(condition, &output.columns.clone());
        }
        let parts = numbered("key", keys)
            .chain(times.map(|times| ("time".to_owned(), times)))
            .chain([("condition".to_owned(), Term::set(output.filters.clone()))])
            .chain(["left rows", "right rows"].map(str::to_owned).into_iter().zip(rows))
            .chain(numbered("column", output.columns.clone()))
            .collect();
        (output, parts)
    }
}

fn scan(table: &Table, projection: &[usize], is_exact: bool) -> Branch {
    let read = |own: &super::TableColumn| match &own.source {
        ColumnSource::Metadata { key, .. } => Term::leaf(format_args!("the {key} of {}", table.name)),
        _ => Term::leaf(format_args!("{}.{}", table.name, own.column.name)),
    };
    let read: Vec<_> = table.columns.iter().map(read).collect();
    let column = |&index: &usize| match &table.columns[index].source {
        ColumnSource::Computed(expr) => Term::of(expr, &read),
        _ => read[index].clone(),
    };
    let mut rows = Branch::new(Term::leaf(&table.name), projection.iter().map(column).collect());
    if let Some(watermark) = table.watermark.as_ref().filter(|_| is_exact) {
        let all: Vec<_> = (0..table.columns.len()).map(|index| column(&index)).collect();
        rows.filters.insert(Term::of(&watermark.expression, &all));
    }
    rows
}

/// The terms of all plans of a job.
#[derive(Default)]
pub struct Lineage {
    plans: HashMap<*const Plan, Vec<(Branch, Parts)>>,
    is_exact: bool,
}

impl Lineage {
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a Arc<Plan>>) -> Self {
        Self::traced(roots, false)
    }

    /// The same with all conditions, and the watermarks.
    pub fn exact<'a>(roots: impl IntoIterator<Item = &'a Arc<Plan>>) -> Self {
        Self::traced(roots, true)
    }

    fn traced<'a>(roots: impl IntoIterator<Item = &'a Arc<Plan>>, is_exact: bool) -> Self {
        let mut lineage = Self { plans: HashMap::new(), is_exact };
        for plan in Plan::inputs_first(roots) {
            let mut branches = lineage.trace(plan);
            for (Branch { origin, columns, .. }, _) in &mut branches {
                let first_added = columns.len();
                let added = (first_added..plan.columns.len())
                    .map(|index| Term::new(&plan.columns[index].name, index - first_added, [&*origin]));
                columns.extend(added);
                columns.truncate(plan.columns.len());
                for (term, column) in columns.iter_mut().zip(&plan.columns) {
                    term.width = width(&column.data_type);
                    if column.name == UNUSED {
                        *term = Term::unused();
                    }
                }
            }
            lineage.plans.insert(
                Arc::as_ptr(plan),
                if branches.len() > MOST_BRANCHES { vec![as_one(&branches)] } else { branches },
            );
        }
        lineage
    }

    fn branches(&self, plan: &Plan) -> impl Iterator<Item = &Branch> + Clone {
        self.plans.get(&std::ptr::from_ref(plan)).into_iter().flatten().map(|(branch, _)| branch)
    }

    fn trace(&self, plan: &Plan) -> Vec<(Branch, Parts)> {
        match &plan.node {
            Node::Scan { table, projection } => vec![(scan(table, projection, self.is_exact), Parts::new())],
            Node::Values { .. } => vec![(Branch::new(Term::leaf("VALUES"), Vec::new()), Parts::new())],
            Node::Join(join) => {
                let pairs = self
                    .branches(&join.left)
                    .flat_map(|left| self.branches(&join.right).map(move |right| (left, right)));
                let condition_counts = self.is_exact || plan.is_updating();
                pairs.map(|(left, right)| Branch::joined(left, right, join, condition_counts)).collect()
            }
            node => node
                .inputs()
                .into_iter()
                .flat_map(|input| self.branches(input))
                .map(|input| input.through(plan, self.is_exact))
                .collect(),
        }
    }

    /// For each branch, what the state of a plan's own operator depends on.
    pub fn state_of(&self, plan: &Plan) -> Vec<Parts> {
        self.plans
            .get(&std::ptr::from_ref(plan))
            .into_iter()
            .flatten()
            .map(|(_, parts)| parts.clone())
            .collect()
    }

    /// The same for whatever keeps the results of a plan, with a role for each column that counts.
    pub fn results_of(&self, plan: &Plan, role: impl Fn(usize) -> Option<String>) -> Vec<Parts> {
        let parts = |branch: &Branch| {
            let columns = branch
                .columns
                .iter()
                .enumerate()
                .filter_map(|(index, term)| Some((role(index)?, term.clone())));
            columns.chain([("rows".to_owned(), branch.rows())]).collect()
        };
        self.branches(plan).map(parts).collect()
    }

    /// The hash of the last table or operator of each branch.
    pub(crate) fn origins_of(&self, plan: &Plan) -> Vec<u64> {
        self.branches(plan).map(|branch| branch.origin.hash).collect()
    }

    /// One hash for the rows of all branches.
    pub fn rows_of(&self, plan: &Plan) -> u64 {
        let mut rows: Vec<_> = self.branches(plan).map(Branch::rows).collect();
        rows.sort_by_key(|term| term.hash);
        Term::list(&rows).hash
    }

    /// The hash of each column in each branch.
    pub fn columns_of(&self, plan: &Plan) -> Vec<Vec<u64>> {
        let hashes = |index: usize| self.branches(plan).map(|branch| branch.columns[index].hash).collect();
        (0..plan.columns.len()).map(hashes).collect()
    }
}

fn as_one(branches: &[(Branch, Parts)]) -> (Branch, Parts) {
    let all = |term: &dyn Fn(&(Branch, Parts)) -> Term| Term::set(branches.iter().map(term));
    let (first, parts) = &branches[0];
    let columns =
        (0..first.columns.len()).map(|index| all(&|(branch, _)| branch.columns[index].clone())).collect();
    let parts = parts
        .iter()
        .enumerate()
        .map(|(index, (role, _))| (role.clone(), all(&|(_, parts)| parts[index].1.clone())));
    (Branch::new(all(&|(branch, _)| branch.rows()), columns), parts.collect())
}
