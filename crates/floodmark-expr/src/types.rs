//! Flink's logical types. They know more than Arrow's: lengths, precisions and nullability.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType as ArrowType, Field as ArrowField, FieldRef, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

/// The length of STRING and BYTES.
pub const MAX_LENGTH: u32 = i32::MAX as u32;

/// The most digits that a DECIMAL can have.
pub const MAX_PRECISION: u8 = 38;

/// A type and whether it admits NULL.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataType {
    pub kind: TypeKind,
    pub nullable: bool,
}

/// A Flink type. Each comment names the Arrow type that holds it.
///
/// Checkpoints hold these, so variants are only ever added at the end.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TypeKind {
    /// The type of a bare NULL: `Null`.
    Null,
    /// `Boolean`.
    Boolean,
    /// `Int8`.
    TinyInt,
    /// `Int16`.
    SmallInt,
    /// `Int32`.
    Int,
    /// `Int64`.
    BigInt,
    /// `Float32`.
    Float,
    /// `Float64`.
    Double,
    /// `Decimal128`.
    Decimal { precision: u8, scale: u8 },
    /// `Utf8`.
    Char(u32),
    /// `Utf8`. STRING has the length `i32::MAX`.
    VarChar(u32),
    /// `Binary`.
    Binary(u32),
    /// `Binary`. BYTES has the length `i32::MAX`.
    VarBinary(u32),
    /// `Date32`.
    Date,
    /// `Time32(Millisecond)`.
    Time(u8),
    /// `Timestamp` with no zone: milliseconds up to precision 3, microseconds to 6, then nanoseconds.
    Timestamp(u8),
    /// As `Timestamp`, with the zone `+00:00`.
    TimestampLtz(u8),
    /// Months, as `Int32`.
    IntervalMonths,
    /// Milliseconds, as `Int64`.
    IntervalMillis,
    /// `List`.
    Array(Arc<DataType>),
    /// `Map`.
    Map(Arc<DataType>, Arc<DataType>),
    /// `Map` from the element to its count, an `Int32`.
    Multiset(Arc<DataType>),
    /// `Struct`.
    Row(Arc<[Field]>),
}

/// A named part of a ROW.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
}

impl Field {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type }
    }

    /// The Arrow field. It is always nullable, so that Arrow types never differ by nullability.
    pub fn to_arrow(&self) -> ArrowField {
        ArrowField::new(&self.name, self.data_type.to_arrow(), true)
    }
}

impl DataType {
    pub const NULL: Self = Self::new(TypeKind::Null);
    pub const BOOLEAN: Self = Self::new(TypeKind::Boolean);
    pub const INT: Self = Self::new(TypeKind::Int);
    pub const BIGINT: Self = Self::new(TypeKind::BigInt);
    pub const DOUBLE: Self = Self::new(TypeKind::Double);
    pub const STRING: Self = Self::new(TypeKind::STRING);
    pub const BYTES: Self = Self::new(TypeKind::BYTES);
    pub const DATE: Self = Self::new(TypeKind::Date);

    /// The nullable type of this kind.
    pub const fn new(kind: TypeKind) -> Self {
        Self { kind, nullable: true }
    }

    pub const fn decimal(precision: u8, scale: u8) -> Self {
        Self::new(TypeKind::Decimal { precision, scale })
    }

    pub const fn timestamp(precision: u8) -> Self {
        Self::new(TypeKind::Timestamp(precision))
    }

    pub const fn timestamp_ltz(precision: u8) -> Self {
        Self::new(TypeKind::TimestampLtz(precision))
    }

    pub fn array(element: Self) -> Self {
        Self::new(TypeKind::Array(Arc::new(element)))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::new(TypeKind::Map(Arc::new(key), Arc::new(value)))
    }

    pub fn multiset(element: Self) -> Self {
        Self::new(TypeKind::Multiset(Arc::new(element)))
    }

    pub fn row(fields: impl IntoIterator<Item = Field>) -> Self {
        Self::new(TypeKind::Row(fields.into_iter().collect()))
    }

    #[must_use]
    pub fn with_nullable(&self, nullable: bool) -> Self {
        Self { kind: self.kind.clone(), nullable }
    }

    #[must_use]
    pub fn not_null(&self) -> Self {
        self.with_nullable(false)
    }

    pub fn is_null(&self) -> bool {
        self.kind == TypeKind::Null
    }

    pub fn is_boolean(&self) -> bool {
        self.kind == TypeKind::Boolean
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, TypeKind::TinyInt | TypeKind::SmallInt | TypeKind::Int | TypeKind::BigInt)
    }

    /// FLOAT or DOUBLE.
    pub fn is_floating(&self) -> bool {
        matches!(self.kind, TypeKind::Float | TypeKind::Double)
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self.kind, TypeKind::Decimal { .. })
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || self.is_floating() || self.is_decimal()
    }

    pub fn is_string(&self) -> bool {
        matches!(self.kind, TypeKind::Char(_) | TypeKind::VarChar(_))
    }

    pub fn is_binary(&self) -> bool {
        matches!(self.kind, TypeKind::Binary(_) | TypeKind::VarBinary(_))
    }

    /// TIMESTAMP or TIMESTAMP_LTZ.
    pub fn is_timestamp(&self) -> bool {
        matches!(self.kind, TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_))
    }

    /// DATE, TIME or a timestamp.
    pub fn is_temporal(&self) -> bool {
        self.is_timestamp() || matches!(self.kind, TypeKind::Date | TypeKind::Time(_))
    }

    pub fn is_interval(&self) -> bool {
        matches!(self.kind, TypeKind::IntervalMonths | TypeKind::IntervalMillis)
    }

    /// ARRAY, MAP, MULTISET or ROW.
    pub fn is_nested(&self) -> bool {
        matches!(self.kind, TypeKind::Array(_) | TypeKind::Map(..) | TypeKind::Multiset(_) | TypeKind::Row(_))
    }

    /// The precision and scale of a DECIMAL, or of the DECIMAL that holds an integer type.
    pub fn precision_and_scale(&self) -> Option<(u8, u8)> {
        match self.kind {
            TypeKind::TinyInt => Some((3, 0)),
            TypeKind::SmallInt => Some((5, 0)),
            TypeKind::Int => Some((10, 0)),
            TypeKind::BigInt => Some((19, 0)),
            TypeKind::Decimal { precision, scale } => Some((precision, scale)),
            _ => None,
        }
    }

    /// The width of an integer type.
    pub(crate) fn integer_bits(&self) -> u32 {
        match self.kind {
            TypeKind::TinyInt => 8,
            TypeKind::SmallInt => 16,
            TypeKind::Int => 32,
            _ => 64,
        }
    }

    /// The type of an ARRAY's elements.
    pub fn element(&self) -> Option<&Self> {
        if let TypeKind::Array(element) = &self.kind { Some(element) } else { None }
    }

    /// The types of a MAP's keys and values, or of a MULTISET's elements and counts.
    pub fn key_and_value(&self) -> Option<(&Self, &Self)> {
        static COUNT: DataType = DataType::INT;
        match &self.kind {
            TypeKind::Map(key, value) => Some((key, value)),
            TypeKind::Multiset(element) => Some((element, &COUNT)),
            _ => None,
        }
    }

    /// How many of a timestamp's stored units make a millisecond. It is 1 for any other type.
    pub fn units_per_milli(&self) -> i64 {
        match self.kind {
            TypeKind::Timestamp(4..=6) | TypeKind::TimestampLtz(4..=6) => 1_000,
            TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..) => 1_000_000,
            _ => 1,
        }
    }

    /// The Arrow type that holds it. Take the fields of a nested array from here.
    pub fn to_arrow(&self) -> ArrowType {
        let unit = match self.units_per_milli() {
            1 => TimeUnit::Millisecond,
            1_000 => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        };
        match &self.kind {
            TypeKind::Null => ArrowType::Null,
            TypeKind::Boolean => ArrowType::Boolean,
            TypeKind::TinyInt => ArrowType::Int8,
            TypeKind::SmallInt => ArrowType::Int16,
            TypeKind::Int | TypeKind::IntervalMonths => ArrowType::Int32,
            TypeKind::BigInt | TypeKind::IntervalMillis => ArrowType::Int64,
            TypeKind::Float => ArrowType::Float32,
            TypeKind::Double => ArrowType::Float64,
            TypeKind::Decimal { precision, scale } => ArrowType::Decimal128(*precision, *scale as i8),
            TypeKind::Char(_) | TypeKind::VarChar(_) => ArrowType::Utf8,
            TypeKind::Binary(_) | TypeKind::VarBinary(_) => ArrowType::Binary,
            TypeKind::Date => ArrowType::Date32,
            TypeKind::Time(_) => ArrowType::Time32(unit),
            TypeKind::Timestamp(_) => ArrowType::Timestamp(unit, None),
            TypeKind::TimestampLtz(_) => ArrowType::Timestamp(unit, Some("+00:00".into())),
            TypeKind::Array(element) => ArrowType::new_list(element.to_arrow(), true),
            TypeKind::Map(key, value) => ArrowType::Map(entries_field(key, value), false),
            TypeKind::Multiset(element) => ArrowType::Map(entries_field(element, &Self::INT), false),
            TypeKind::Row(fields) => ArrowType::Struct(fields.iter().map(Field::to_arrow).collect()),
        }
    }
}

fn entries_field(key: &DataType, value: &DataType) -> FieldRef {
    let fields =
        [ArrowField::new("key", key.to_arrow(), false), ArrowField::new("value", value.to_arrow(), true)];
    Arc::new(ArrowField::new("entries", ArrowType::Struct(Fields::from(fields.to_vec())), false))
}

impl TypeKind {
    pub const STRING: Self = Self::VarChar(MAX_LENGTH);
    pub const BYTES: Self = Self::VarBinary(MAX_LENGTH);
}

impl From<TypeKind> for DataType {
    fn from(kind: TypeKind) -> Self {
        Self::new(kind)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, if self.nullable { "" } else { " NOT NULL" })
    }
}

impl fmt::Display for TypeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::VarChar(MAX_LENGTH) => f.write_str("STRING"),
            Self::VarChar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::VarBinary(MAX_LENGTH) => f.write_str("BYTES"),
            Self::VarBinary(length) => write!(f, "VARBINARY({length})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP_LTZ({precision})"),
            Self::IntervalMonths => f.write_str("INTERVAL MONTH"),
            Self::IntervalMillis => f.write_str("INTERVAL SECOND(3)"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Multiset(element) => write!(f, "MULTISET<{element}>"),
            Self::Row(fields) => {
                let fields: Vec<_> = fields.iter().map(|f| format!("`{}` {}", f.name, f.data_type)).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
        }
    }
}
