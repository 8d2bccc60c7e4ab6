//! What a decoder works out once about each column.

use floodmark_expr::{DataType, TypeKind};

use super::keys::Names;

/// How values are read and kept. Types that differ only in width are of one kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Integer { min: i64, max: i64 },
    Text,
    Timestamp { units_per_milli: i64, is_instant: bool },
    Boolean,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Bytes,
    Date,
    Time,
    Null,
    Array,
    Map,
    Row,
}

/// A column, or a part of one.
pub(crate) struct Spec {
    /// Its key in a JSON object.
    pub(crate) name: String,
    /// What messages call it: `buyer.address.city`.
    pub(crate) path: String,
    /// Its path in the table's row, without that of a change event around the row.
    pub(crate) column: String,
    pub(crate) data_type: DataType,
    pub(crate) kind: Kind,
    /// A ROW's fields, an ARRAY's element, or a MAP's key and value.
    pub(crate) children: Vec<Spec>,
    pub(crate) child_names: Names,
    /// Whether a value that cannot be read is NULL, with no fault.
    pub(crate) is_tolerated: bool,
}

impl Spec {
    pub(crate) fn tolerate(&mut self) {
        (self.is_tolerated, self.data_type.nullable) = (true, true);
        self.children.iter_mut().for_each(Self::tolerate);
    }

    /// Makes this ROW, which is part of a change event, the table's row.
    pub(crate) fn make_table_row(&mut self) {
        self.name_columns(self.path.len() + 1);
    }

    fn name_columns(&mut self, prefix_len: usize) {
        self.column = self.path.get(prefix_len..).unwrap_or_default().to_owned();
        self.children.iter_mut().for_each(|child| child.name_columns(prefix_len));
    }

    /// Whether a ROW, or a ROW within it, has a field that is NOT NULL.
    pub(crate) fn has_not_null_field(&self) -> bool {
        self.kind == Kind::Row
            && self.children.iter().any(|field| !field.data_type.nullable || field.has_not_null_field())
    }

    /// Whether it is a ROW with no collection in it, in which anything may be NULL.
    pub(crate) fn is_plain_row(&self) -> bool {
        let is_plain =
            |field: &Self| field.is_plain_row() || (field.data_type.nullable && field.children.is_empty());
        self.kind == Kind::Row && self.data_type.nullable && self.children.iter().all(is_plain)
    }

    pub(crate) fn new(name: &str, path: &str, data_type: &DataType) -> Self {
        let integer =
            |bits: u32| Kind::Integer { min: i64::MIN >> (64 - bits), max: i64::MAX >> (64 - bits) };
        let units_per_milli = data_type.units_per_milli();
        let kind = match data_type.kind {
            TypeKind::Null => Kind::Null,
            TypeKind::Boolean => Kind::Boolean,
            TypeKind::TinyInt => integer(8),
            TypeKind::SmallInt => integer(16),
            TypeKind::Int | TypeKind::IntervalMonths => integer(32),
            TypeKind::BigInt | TypeKind::IntervalMillis => integer(64),
            TypeKind::Float => Kind::Float,
            TypeKind::Double => Kind::Double,
            TypeKind::Decimal { precision, scale } => Kind::Decimal { precision, scale },
            TypeKind::Char(_) | TypeKind::VarChar(_) => Kind::Text,
            TypeKind::Binary(_) | TypeKind::VarBinary(_) => Kind::Bytes,
            TypeKind::Date => Kind::Date,
            TypeKind::Time(_) => Kind::Time,
            TypeKind::Timestamp(_) => Kind::Timestamp { units_per_milli, is_instant: false },
            TypeKind::TimestampLtz(_) => Kind::Timestamp { units_per_milli, is_instant: true },
            TypeKind::Array(_) => Kind::Array,
            TypeKind::Map(..) | TypeKind::Multiset(_) => Kind::Map,
            TypeKind::Row(_) => Kind::Row,
        };
        let part = |data_type| Self::new("", &format!("{path}[]"), data_type);
        let separator = if path.is_empty() { "" } else { "." };
        let children: Vec<_> = match (&data_type.kind, data_type.key_and_value()) {
            (TypeKind::Row(fields), _) => fields
                .iter()
                .map(|field| {
                    Self::new(&field.name, &format!("{path}{separator}{}", field.name), &field.data_type)
                })
                .collect(),
            (_, Some((key, value))) => vec![part(key), part(value)],
            _ => data_type.element().map(part).into_iter().collect(),
        };
        let child_names = children.iter().map(|child| child.name.as_bytes().into()).zip(0..).collect();
        Self {
            name: name.to_owned(),
            path: path.to_owned(),
            column: path.to_owned(),
            data_type: data_type.clone(),
            kind,
            children,
            child_names,
            is_tolerated: false,
        }
    }
}
