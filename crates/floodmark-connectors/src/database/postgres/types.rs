//! PostgreSQL's types, and the columns of its tables.

use floodmark_expr::{DataType, MAX_PRECISION, TypeKind};
use tokio_postgres::types::Type;

use crate::database::address::Dialect::Postgres;
use crate::database::connection::{Attempt, Connection};
use crate::database::schema::{Kind, ServerColumn, ServerTable, TableName};

/// What PostgreSQL adds to a length or a precision in a type's modifier.
const MODIFIER_OFFSET: i32 = 4;

/// The kind of a type, and what to declare it as.
pub(super) fn map_type(
    connection: &mut dyn Connection,
    oid: u32,
    modifier: i32,
) -> Attempt<(Kind, DataType)> {
    let digits = u8::try_from(modifier).unwrap_or(6);
    let (kind, declared) = match Type::from_oid(oid).unwrap_or(Type::UNKNOWN) {
        Type::BOOL => (Kind::Boolean, TypeKind::Boolean),
        Type::INT2 => (Kind::Integer, TypeKind::SmallInt),
        Type::INT4 => (Kind::Integer, TypeKind::Int),
        Type::INT8 | Type::OID => (Kind::Integer, TypeKind::BigInt),
        Type::FLOAT4 => (Kind::Float, TypeKind::Float),
        Type::FLOAT8 => (Kind::Double, TypeKind::Double),
        Type::NUMERIC if modifier < MODIFIER_OFFSET => {
            (Kind::Decimal(None), TypeKind::Decimal { precision: MAX_PRECISION, scale: 18 })
        }
        Type::NUMERIC => {
            let [precision, scale] =
                [(modifier - MODIFIER_OFFSET) >> 16, (modifier - MODIFIER_OFFSET) & 0xffff]
                    .map(|own| u8::try_from(own).ok());
            let fitting = precision
                .zip(scale)
                .filter(|(precision, scale)| scale <= precision && *precision <= MAX_PRECISION);
            (
                Kind::Decimal(scale),
                fitting.map_or(TypeKind::STRING, |(precision, scale)| TypeKind::Decimal { precision, scale }),
            )
        }
        Type::TEXT | Type::VARCHAR | Type::NAME => (Kind::Text, TypeKind::STRING),
        Type::JSON | Type::JSONB => (Kind::Json, TypeKind::STRING),
        Type::BYTEA => (Kind::Hex, TypeKind::BYTES),
        Type::DATE => (Kind::Date, TypeKind::Date),
        Type::TIME => (Kind::Time(digits), TypeKind::Time(digits.min(3))),
        Type::TIMESTAMP => (Kind::Timestamp(digits), TypeKind::Timestamp(digits)),
        Type::TIMESTAMPTZ => (Kind::Instant(digits), TypeKind::TimestampLtz(digits)),
        _ => return map_derived_type(connection, oid, modifier),
    };
    Ok((kind, DataType::new(declared)))
}

/// A domain, an array or an enum. All else is text.
fn map_derived_type(connection: &mut dyn Connection, oid: u32, modifier: i32) -> Attempt<(Kind, DataType)> {
    let sql = "SELECT typtype::text, typbasetype::text, typtypmod::text, typoutput::text, typelem::text FROM pg_type WHERE oid = $1::oid";
    let [class, base, base_modifier, output, element] =
        connection.row(sql, &[oid.to_string().as_bytes()])?.unwrap_or_default();
    match class.as_str() {
        "d" => map_type(connection, base.parse().unwrap_or(0), base_modifier.parse().unwrap_or(-1)),
        "e" => Ok((Kind::Enum, DataType::STRING)),
        _ if output == "array_out" => {
            let (kind, element) = map_type(connection, element.parse().unwrap_or(0), modifier)?;
            Ok((Kind::Array(Box::new(kind)), DataType::array(element)))
        }
        _ => Ok((Kind::Other, DataType::STRING)),
    }
}

pub(super) fn describe(connection: &mut dyn Connection, name: &TableName) -> Attempt<Option<ServerTable>> {
    // The type has no length, to which a cast would cut a value in silence.
    let sql = "SELECT nspname, attname, atttypid::text, atttypmod::text, attnotnull::text, attgenerated::text,
                   format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END, -1),
                   NULLIF(attcollation, 0)::regcollation::text,
                   (SELECT array_position((indkey::int2[])[:indnkeyatts - 1], attnum) FROM pg_index WHERE indrelid = attrelid AND indisprimary)::text,
                   attnum::text
               FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
               JOIN pg_type t ON t.oid = atttypid
               WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    let rows: Vec<[String; 10]> = connection.rows(sql, &[name.quoted(Postgres).as_bytes()])?;
    let Some([schema, ..]) = rows.first() else { return Ok(None) };
    let (name, mut columns, mut key) = (TableName::new(schema, &name.name), Vec::new(), Vec::new());
    for [_, name, oid, modifier, not_null, generated, sql_type, collation, place_in_key, number] in rows {
        let (kind, data_type) =
            map_type(connection, oid.parse().unwrap_or(0), modifier.parse().unwrap_or(-1))?;
        key.extend(place_in_key.parse::<i32>().ok().map(|place| (place, columns.len())));
        // So that a number beyond the column's range can be compared with it.
        let sql_type = if kind == Kind::Integer { "bigint".to_owned() } else { sql_type };
        let collation = if collation.is_empty() { collation } else { format!(" COLLATE {collation}") };
        columns.push(ServerColumn {
            name,
            kind,
            data_type: data_type.with_nullable(not_null != "true"),
            cast: ["CAST(".to_owned(), format!(" AS {sql_type}){collation}")],
            is_generated: !generated.is_empty(),
            number: number.parse().ok(),
        });
    }
    key.sort_unstable();
    Ok(Some(ServerTable { name, columns, key: key.into_iter().map(|(_, column)| column).collect() }))
}
