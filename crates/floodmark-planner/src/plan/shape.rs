//! What decides the bytes of an operator's state, apart from what they mean.
//!
//! Names, conditions and the places of columns that are not kept leave no mark on those bytes. Nor does the width of a
//! type, where a value is stored alike at every width.

use std::sync::Arc;

use floodmark_expr::{DataType, MAX_PRECISION, TypeKind};

use super::{Aggregate, Changelog, Node, Plan, Term};
use crate::optimize::remap;

/// The widest type whose values are stored as those of this one are.
pub fn stored_kind(data_type: &DataType) -> TypeKind {
    match data_type.kind {
        TypeKind::Decimal { scale, .. } => TypeKind::Decimal { precision: MAX_PRECISION, scale },
        TypeKind::VarChar(_) => TypeKind::STRING,
        TypeKind::VarBinary(_) => TypeKind::BYTES,
        ref kind => kind.clone(),
    }
}

/// The widest type that has the same values for as long as none overflows.
pub(super) fn widest_kind(data_type: &DataType) -> TypeKind {
    if data_type.is_integer() { TypeKind::BigInt } else { stored_kind(data_type) }
}

/// It tells which of two types with one [`widest_kind`] has more values.
pub(super) fn width(data_type: &DataType) -> u32 {
    match data_type.kind {
        TypeKind::TinyInt => 1,
        TypeKind::SmallInt => 2,
        TypeKind::Int => 4,
        TypeKind::BigInt => 8,
        TypeKind::Decimal { precision, .. } => precision.into(),
        _ => 0,
    }
}

fn of_aggregate(call: &Aggregate, input: &Plan) -> String {
    let keeps_no_values = match call.function.as_str() {
        "COUNT" | "SUM" | "SUM0" | "AVG" => !call.distinct,
        "MIN" | "MAX" => !input.is_updating(),
        _ => false,
    };
    let kind = if keeps_no_values { widest_kind } else { stored_kind };
    let types: Vec<_> = call.arguments.iter().map(|&column| kind(&input.columns[column].data_type)).collect();
    format!("{} {} {types:?} {:?}", call.function, call.distinct, call.constants)
}

impl Plan {
    /// A hash that is the same for two operators whose states have the same bytes. It may differ from one build to the next.
    pub fn shape(&self) -> u64 {
        let (mut node, mut parts) = (self.node.clone(), Vec::new());
        let mut keeps_rows = true;
        match &mut node {
            Node::GroupAggregate { input, keys, aggregates, .. }
            | Node::WindowAggregate { input, keys, aggregates, .. } => {
                parts.extend(keys.iter().map(|&key| stored_kind(&input.columns[key].data_type).to_string()));
                parts.extend(aggregates.drain(..).map(|call| of_aggregate(&call, input)));
                keeps_rows = false;
            }
            Node::Over(over) => {
                parts.extend(over.aggregates.drain(..).map(|call| of_aggregate(&call, &over.input)));
            }
            Node::Join(join) => join.condition = None,
            Node::MatchRecognize(search) => {
                (search.values, search.measures) = Default::default();
                search.pattern.iter_mut().for_each(|own| (own.name, own.condition) = Default::default());
            }
            _ => {}
        }
        if let Node::WindowAggregate { properties, .. } = &mut node {
            properties.clear();
        }
        if !keeps_rows {
            remap(&mut node, 0, |_, _| 0);
        }
        for input in node.inputs_mut() {
            let kinds =
                input.columns.iter().map(|column| (stored_kind(&column.data_type), column.time_attribute));
            parts.push(format!("{:?}", Vec::from_iter(kinds.filter(|_| keeps_rows))));
            let changelog =
                if input.is_updating() { Changelog::Retract { unique_key: None } } else { Changelog::Append };
            *input =
                Arc::new(Self { node: Node::Values { rows: Vec::new() }, columns: Vec::new(), changelog });
        }
        Term::leaf(format_args!("{node:?} {parts:?}")).hash
    }
}
