//! Finds the fields of ROW columns that a job reads, so that a decoder can pass over the others.
//!
//! The plan keeps the declared types. That is sound because a field is taken by its name, and a ROW is narrowed only if
//! nothing but its fields ever leaves the steps that read the scan.

use std::collections::{BTreeMap, HashMap};

use floodmark_expr::{DataType, Expr, Field, TypeKind};
use floodmark_planner::Output;
use floodmark_planner::plan::{Node, Plan};

/// What is read of a value, or of the columns of a row.
#[derive(Clone, Default)]
pub(super) struct ReadParts {
    is_whole: bool,
    fields: BTreeMap<String, Self>,
}

impl ReadParts {
    fn add(&mut self, other: &Self) {
        self.is_whole |= other.is_whole;
        for (name, part) in &other.fields {
            self.fields.entry(name.clone()).or_default().add(part);
        }
    }

    /// The type without the fields that are not read.
    pub(super) fn narrow(&self, data_type: &DataType) -> DataType {
        match &data_type.kind {
            TypeKind::Row(fields) if !self.is_whole && !self.fields.is_empty() => {
                let narrow = |field: &Field| {
                    Some(Field::new(&field.name, self.fields.get(&field.name)?.narrow(&field.data_type)))
                };
                DataType::row(fields.iter().filter_map(narrow)).with_nullable(data_type.nullable)
            }
            _ => data_type.clone(),
        }
    }
}

/// What is read of each column of a relation.
#[derive(Clone, Default)]
pub(super) struct ReadColumns(BTreeMap<usize, ReadParts>);

impl ReadColumns {
    /// Notes that all of an expression's value is read.
    pub(super) fn add_whole(&mut self, expr: &Expr) {
        self.add(expr, ReadParts { is_whole: true, ..ReadParts::default() });
    }

    /// Notes that these parts of an expression's value are read.
    pub(super) fn add(&mut self, expr: &Expr, parts: ReadParts) {
        if let Some(column) = expr.as_column() {
            self.0.entry(column).or_default().add(&parts);
        } else if let Some((row, name)) = expr.as_field() {
            self.add(row, ReadParts { is_whole: false, fields: [(name.to_owned(), parts)].into() });
        } else {
            expr.arguments().iter().for_each(|argument| self.add_whole(argument));
        }
    }

    pub(super) fn of(&self, column: usize) -> Option<&ReadParts> {
        self.0.get(&column)
    }
}

/// What the readers of each scan take from its columns, by the scan's address.
pub(super) fn of_scans(outputs: &[Output]) -> HashMap<*const Plan, ReadColumns> {
    let mut scans = HashMap::<_, ReadColumns>::new();
    let mut note = |input: &Plan, reader: Option<&Node>| {
        if !matches!(input.node, Node::Scan { .. }) {
            return;
        }
        let read = scans.entry(std::ptr::from_ref(input)).or_default();
        match reader {
            // The steps that handle changes keep and compare whole rows.
            Some(Node::Calc { filter, projection, .. }) if !input.is_updating() => {
                filter.iter().chain(projection).for_each(|expr| read.add_whole(expr));
            }
            _ => (input.columns.iter().enumerate())
                .for_each(|(index, column)| read.add_whole(&Expr::column(index, column.data_type.clone()))),
        }
    };
    outputs.iter().for_each(|output| note(&output.plan, None));
    for plan in Plan::inputs_first(outputs.iter().map(|output| &output.plan)) {
        plan.node.inputs().into_iter().for_each(|input| note(input, Some(&plan.node)));
    }
    scans
}
