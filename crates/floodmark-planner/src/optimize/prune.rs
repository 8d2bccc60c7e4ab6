//! Removes the columns that no result needs, down to the scans, where it saves decoding them.
//!
//! Needs flow from the results down, and a shared relation serves the needs of all its readers.
//! The plans are then rebuilt from the scans up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::references::remap;
use crate::plan::{Changelog, Node, Over, Plan};

type Columns = BTreeSet<usize>;

/// A node without the outputs of its own that nobody reads. It still refers to its old inputs.
struct Trimmed {
    node: Node,
    /// The old indexes of the columns that it computes.
    own: Vec<usize>,
    /// What it needs of each input.
    needs: Vec<Columns>,
}

/// A pruned relation, and the old index of each of its columns.
type Pruned = (Arc<Plan>, Vec<usize>);

pub(super) fn prune(roots: &[Arc<Plan>]) -> Vec<Arc<Plan>> {
    let order = Plan::inputs_first(roots);
    let mut needed: HashMap<*const Plan, (Columns, usize)> = HashMap::new();
    let need = |needed: &mut HashMap<_, (Columns, usize)>, plan: &Arc<Plan>, columns: &Columns| {
        let (all, readers) = needed.entry(Arc::as_ptr(plan)).or_default();
        all.extend(columns);
        *readers += 1;
    };
    roots.iter().for_each(|root| need(&mut needed, root, &(0..root.columns.len()).collect()));
    // Of the needed columns, those whose values are looked at. The others are there only to be counted.
    let mut read = needed.clone();
    let mut trimmed = Vec::new();
    for plan in order.iter().rev() {
        let mut own = trim(plan, &needed[&Arc::as_ptr(plan)].0);
        for (input, needs) in
            plan.node.inputs().into_iter().zip(&mut own.needs).filter(|(_, needs)| needs.is_empty())
        {
            needs.extend(cheapest_column(input));
        }
        let read_here = &read[&Arc::as_ptr(plan)].0;
        if let Node::Unnest { input, unread, .. } = &mut own.node {
            *unread = (0..input.columns.len()).filter(|column| !read_here.contains(column)).collect();
        }
        let reads = if keeps_rows(&plan.node) { own.needs.clone() } else { trim(plan, read_here).needs };
        plan.node.inputs().into_iter().zip(&reads).for_each(|(input, reads)| need(&mut read, input, reads));
        plan.node
            .inputs()
            .into_iter()
            .zip(&own.needs)
            .for_each(|(input, needs)| need(&mut needed, input, needs));
        trimmed.push(own);
    }
    let mut pruned: HashMap<*const Plan, Pruned> = HashMap::new();
    for (plan, trimmed) in order.into_iter().zip(trimmed.into_iter().rev()) {
        let input =
            |input: &Arc<Plan>| (pruned[&Arc::as_ptr(input)].clone(), needed[&Arc::as_ptr(input)].1 > 1);
        let inputs = plan.node.inputs().into_iter().map(input).collect();
        pruned.insert(Arc::as_ptr(plan), rebuild(plan, trimmed, inputs));
    }
    roots.iter().map(|root| pruned[&Arc::as_ptr(root)].0.clone()).collect()
}

/// Whether a node may store or compare whole rows, so that it reads every column that it gets.
fn keeps_rows(node: &Node) -> bool {
    passed_inputs(node) > 0 && !matches!(node, Node::Unnest { .. })
}

/// How many of its inputs have their columns at the start of a node's output.
pub(super) fn passed_inputs(node: &Node) -> usize {
    match node {
        Node::Join(join) => 1 + usize::from(join.kind.has_right_columns()),
        Node::Unnest { .. }
        | Node::ChangelogNormalize { .. }
        | Node::WindowTable { .. }
        | Node::Rank(_)
        | Node::Deduplicate { .. }
        | Node::Over(_)
        | Node::TimeSort { .. } => 1,
        _ => 0,
    }
}

fn trim(plan: &Plan, needed: &Columns) -> Trimmed {
    let (mut node, inputs) = (plan.node.clone(), plan.node.inputs());
    let mut needs = vec![Columns::new(); inputs.len()];
    let mut first_own = 0;
    for (input, needs) in inputs.iter().zip(&mut needs).take(passed_inputs(&plan.node)) {
        needs.extend(
            needed.range(first_own..first_own + input.columns.len()).map(|column| column - first_own),
        );
        first_own += input.columns.len();
    }
    let mut own: Vec<_> = (first_own..plan.columns.len()).collect();
    let mut keep = Keep { needed, own: &mut own };
    match &mut node {
        Node::Scan { projection, .. } => keep.among(projection, 0),
        Node::Calc { projection, .. } => keep.among(projection, 0),
        Node::Values { rows } | Node::Expand { projections: rows, .. } => {
            rows.iter_mut().for_each(|row| keep.among(row, 0))
        }
        Node::Union { .. } => {
            own = needed.iter().copied().collect();
            needs.fill(needed.clone());
        }
        Node::GroupAggregate { keys, aggregates, .. } | Node::WindowAggregate { keys, aggregates, .. } => {
            keep.among(aggregates, keys.len())
        }
        Node::Over(over) if needed.last() >= Some(&first_own) => keep.among(&mut over.aggregates, first_own),
        // As in Flink, a window whose results nobody reads does not drop late rows either.
        Node::Over(Over { input, .. }) => {
            own = needed.iter().copied().collect();
            let projection = own.iter().map(|&column| input.column(column)).collect();
            node = Node::Calc { input: input.clone(), filter: None, projection };
        }
        Node::Rank(rank) if !needed.contains(&first_own) => {
            rank.with_row_number = false;
            own.clear();
        }
        _ => {}
    }
    remap(&mut node.clone(), 0, |input, column| {
        needs[input].insert(column);
        column
    });
    Trimmed { node, own, needs }
}

struct Keep<'a> {
    needed: &'a Columns,
    own: &'a mut Vec<usize>,
}

impl Keep<'_> {
    /// Keeps the needed ones of `items`, which compute the columns from `first` on.
    fn among<T>(&mut self, items: &mut Vec<T>, first: usize) {
        let mut columns = first..first + items.len();
        self.own.retain(|column| !columns.contains(column) || self.needed.contains(column));
        items.retain(|_| columns.next().is_some_and(|column| self.needed.contains(&column)));
    }
}

/// A relation always has a column, even if only its rows are counted.
fn cheapest_column(plan: &Plan) -> Option<usize> {
    (0..plan.columns.len()).min_by_key(|&index| {
        let column = &plan.columns[index];
        let computed =
            matches!(&plan.node, Node::Calc { projection, .. } if projection[index].as_call().is_some());
        (computed, column.time_attribute.is_none(), !column.data_type.is_numeric())
    })
}

/// `inputs` also say whether others read them.
fn rebuild(old: &Plan, trimmed: Trimmed, inputs: Vec<(Pruned, bool)>) -> Pruned {
    let Trimmed { mut node, own, needs } = trimmed;
    let passed = passed_inputs(&node);
    let is_shared = inputs.first().is_some_and(|(_, is_shared)| *is_shared);
    // What is passed on is also stored or copied, so it gets no column beyond those it needs.
    let exact = passed > 0 || matches!(node, Node::Union { .. });
    let fit = |((input, is_shared), needs): ((Pruned, bool), &Columns)| {
        if exact { narrow(input, needs, is_shared) } else { input }
    };
    let inputs: Vec<_> = inputs.into_iter().zip(&needs).map(fit).collect();
    let left_width = inputs.first().map_or(0, |(_, kept)| kept.len());
    remap(&mut node, left_width, |input, column| inputs[input].1.partition_point(|kept| *kept < column));

    if let Node::Unnest { unread, .. } = &mut node {
        *unread = unread.iter().filter_map(|column| inputs[0].1.binary_search(column).ok()).collect();
    }

    let (mut kept, mut offset) = (Vec::new(), 0);
    for (index, (slot, (input, input_kept))) in node.inputs_mut().into_iter().zip(inputs).enumerate() {
        if index < passed {
            kept.extend(input_kept.iter().map(|column| offset + column));
            offset += slot.columns.len();
        }
        *slot = input;
    }
    kept.extend(own);
    let columns = kept.iter().map(|&column| old.columns[column].clone()).collect();
    let plan = match node {
        Node::Calc { input, filter, projection } if is_shared => {
            input.separate_calc(filter, projection, columns)
        }
        Node::Calc { input, filter, projection } => input.calc(filter, projection, columns),
        node => Plan::new(node, columns),
    };
    (plan, kept)
}

fn narrow((plan, kept): Pruned, needs: &Columns, is_shared: bool) -> Pruned {
    // Only the operators that keep an upsert stream's keys can read it.
    if kept.len() == needs.len() || matches!(plan.changelog, Changelog::Upsert { .. }) {
        return (plan, kept);
    }
    let positions = || (0..kept.len()).filter(|&position| needs.contains(&kept[position]));
    let narrowed = if is_shared {
        let columns = positions().map(|position| plan.columns[position].clone()).collect();
        plan.separate_calc(None, positions().map(|position| plan.column(position)).collect(), columns)
    } else {
        plan.select(positions())
    };
    (narrowed, needs.iter().copied().collect())
}
