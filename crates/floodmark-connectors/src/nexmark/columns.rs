//! From events to the columns that a table declares.

use arrow::array::ArrayRef;
use floodmark_base::{Result, bail};
use floodmark_expr::{DataType, Field, TypeKind, Value, build_array};

use super::events::Event;
use crate::table::TableContext;

const BIGINT: &str = "BIGINT";
const STRING: &str = "STRING";
const TIMESTAMP: &str = "TIMESTAMP(3)";

type Fields = &'static [(&'static str, &'static str)];

/// The columns of the three kinds of event, in the order of their `event_type`.
const KINDS: [(&str, Fields); 3] = [
    (
        "person",
        &[
            ("id", BIGINT),
            ("name", STRING),
            ("emailAddress", STRING),
            ("creditCard", STRING),
            ("city", STRING),
            ("state", STRING),
            ("dateTime", TIMESTAMP),
            ("extra", STRING),
        ],
    ),
    (
        "auction",
        &[
            ("id", BIGINT),
            ("itemName", STRING),
            ("description", STRING),
            ("initialBid", BIGINT),
            ("reserve", BIGINT),
            ("dateTime", TIMESTAMP),
            ("expires", TIMESTAMP),
            ("seller", BIGINT),
            ("category", BIGINT),
            ("extra", STRING),
        ],
    ),
    (
        "bid",
        &[
            ("auction", BIGINT),
            ("bidder", BIGINT),
            ("price", BIGINT),
            ("channel", STRING),
            ("url", STRING),
            ("dateTime", TIMESTAMP),
            ("extra", STRING),
        ],
    ),
];

/// What a column takes from each event.
#[derive(Clone)]
pub(super) enum Pick {
    EventType,
    /// These fields of one kind of event, and NULL for the other kinds.
    Row {
        kind: usize,
        fields: Vec<usize>,
        data_type: DataType,
    },
}

/// A pick for each of the table's `scanned` columns. Those that are not scanned must be right too.
pub(super) fn picks(context: TableContext<'_>, scanned: &[usize]) -> Result<Vec<Pick>> {
    let all = context.physical_fields().map(|(index, field)| Ok((index, Pick::new(&field)?)));
    let all = all.collect::<Result<Vec<_>>>()?;
    let pick = |index: &usize| match all.iter().find(|(physical, _)| physical == index) {
        Some((_, pick)) => Ok(pick.clone()),
        None => bail!(
            Invalid,
            "the column `{}` is metadata, but 'nexmark' has none",
            context.table.columns[*index].column.name
        ),
    };
    scanned.iter().map(pick).collect()
}

impl Pick {
    fn new(column: &Field) -> Result<Self> {
        let (name, kind) = (&column.name, KINDS.iter().position(|(name, _)| *name == column.name));
        match (kind, &column.data_type.kind) {
            (None, TypeKind::Int) if name == "event_type" => Ok(Self::EventType),
            (Some(kind), TypeKind::Row(declared)) if column.data_type.nullable => {
                let fields = declared.iter().map(|field| place_of(field, kind)).collect::<Result<_>>()?;
                Ok(Self::Row { kind, fields, data_type: column.data_type.clone() })
            }
            _ => bail!(
                Invalid,
                "'nexmark' cannot make the column `{name}` as {}; it has `event_type` as an INT, and `person`, `auction` \
                 and `bid` as ROWs that may be NULL",
                column.data_type
            ),
        }
    }

    pub(super) fn array(&self, events: &[Event]) -> Result<ArrayRef> {
        let value = |event: &Event| match self {
            Self::EventType => Value::Int(event.kind as i64),
            Self::Row { kind, fields, .. } if event.kind == *kind => {
                Value::List(fields.iter().map(|field| event.fields[*field].clone()).collect())
            }
            Self::Row { .. } => Value::Null,
        };
        let values: Vec<_> = events.iter().map(value).collect();
        match self {
            Self::EventType => build_array(&DataType::INT, &values),
            Self::Row { data_type, .. } => build_array(data_type, &values),
        }
    }
}

fn place_of(field: &Field, kind: usize) -> Result<usize> {
    let ((row, known), declared) = (KINDS[kind], field.data_type.kind.to_string());
    match known.iter().position(|known| *known == (field.name.as_str(), declared.as_str())) {
        Some(place) => Ok(place),
        None => {
            let known: Vec<_> =
                known.iter().map(|(name, data_type)| format!("`{name}` {data_type}")).collect();
            bail!(
                Invalid,
                "'nexmark' cannot make `{row}.{}` as {declared}; it has {}",
                field.name,
                known.join(", ")
            )
        }
    }
}
