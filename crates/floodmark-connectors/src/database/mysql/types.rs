//! MySQL's types, and the columns of its tables.

use floodmark_expr::{DataType, MAX_PRECISION, TypeKind};

use crate::database::connection::{Attempt, Connection};
use crate::database::schema::{Kind, ServerColumn, ServerTable, TableName};

/// The kind of a type, and what to declare it as. `full` is such as `tinyint(1) unsigned`.
fn map_type(name: &str, full: &str, [precision, scale, digits]: [u8; 3]) -> (Kind, TypeKind) {
    let integer =
        |signed, unsigned| (Kind::Integer, if full.contains("unsigned") { unsigned } else { signed });
    match name {
        "tinyint" if full == "tinyint(1)" => (Kind::Integer, TypeKind::Boolean),
        "tinyint" => integer(TypeKind::TinyInt, TypeKind::SmallInt),
        "smallint" => integer(TypeKind::SmallInt, TypeKind::Int),
        "mediumint" | "year" => (Kind::Integer, TypeKind::Int),
        "int" => integer(TypeKind::Int, TypeKind::BigInt),
        "bigint" => integer(TypeKind::BigInt, TypeKind::Decimal { precision: 20, scale: 0 }),
        "bit" => (
            Kind::Bits(precision.div_ceil(8)),
            if precision == 1 { TypeKind::Boolean } else { TypeKind::BYTES },
        ),
        "decimal" if precision > MAX_PRECISION => (Kind::Decimal(Some(scale)), TypeKind::STRING),
        "decimal" => (Kind::Decimal(Some(scale)), TypeKind::Decimal { precision, scale }),
        "float" => (Kind::Float, TypeKind::Float),
        "double" => (Kind::Double, TypeKind::Double),
        "date" => (Kind::Date, TypeKind::Date),
        "time" => (Kind::Time(digits), TypeKind::Time(digits.min(3))),
        "datetime" => (Kind::Timestamp(digits), TypeKind::Timestamp(digits)),
        "timestamp" => (Kind::Instant(digits), TypeKind::TimestampLtz(digits)),
        "json" => (Kind::Json, TypeKind::STRING),
        "enum" => (Kind::Enum, TypeKind::STRING),
        "set" => (Kind::Set, TypeKind::STRING),
        "uuid" | "inet4" | "inet6" => (Kind::Other, TypeKind::STRING),
        _ if name.ends_with("char") || name.ends_with("text") => (Kind::Text, TypeKind::STRING),
        _ => (Kind::Bytes, TypeKind::BYTES),
    }
}

fn cast(kind: &Kind, name: &str, charset: &str, collation: &str) -> [String; 2] {
    let target = match kind {
        _ if !collation.is_empty() => {
            return ["CONVERT(".to_owned(), format!(" USING {charset}) COLLATE {collation}")];
        }
        Kind::Integer | Kind::Bits(_) => "DECIMAL(20)".to_owned(),
        Kind::Decimal(scale) => format!("DECIMAL(65, {})", scale.unwrap_or(0)),
        Kind::Float => "FLOAT".to_owned(),
        Kind::Double => "DOUBLE".to_owned(),
        Kind::Date | Kind::Timestamp(_) | Kind::Instant(_) => "DATETIME(6)".to_owned(),
        Kind::Time(_) => "TIME(6)".to_owned(),
        Kind::Other => name.to_owned(),
        _ => "BINARY".to_owned(),
    };
    ["CAST(".to_owned(), format!(" AS {target})")]
}

pub(super) fn describe(connection: &mut dyn Connection, name: &TableName) -> Attempt<Option<ServerTable>> {
    let schema = if name.schema.is_empty() {
        connection.value("SELECT DATABASE()", &[])?
    } else {
        name.schema.clone()
    };
    let parameters = [schema.as_bytes(), name.name.as_bytes()];
    let sql = "SELECT column_name, data_type, column_type, numeric_precision, numeric_scale, datetime_precision, is_nullable,
                   character_set_name, collation_name
               FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
    let column =
        |[name, sql_type, full, precision, scale, digits, is_nullable, charset, collation]: [String; 9]| {
            let (kind, declared) = map_type(
                &sql_type,
                &full,
                [precision, scale, digits].map(|number| number.parse().unwrap_or(0)),
            );
            // A zero date is read as NULL.
            let is_nullable =
                is_nullable == "YES" || matches!(kind, Kind::Date | Kind::Timestamp(_) | Kind::Instant(_));
            let cast = cast(&kind, &sql_type, &charset, &collation);
            ServerColumn {
                name,
                kind,
                data_type: DataType::new(declared).with_nullable(is_nullable),
                cast,
                is_generated: false,
                number: None,
            }
        };
    let columns: Vec<_> = connection.rows(sql, &parameters)?.into_iter().map(column).collect();
    let mut table = ServerTable { name: TableName::new(&schema, &name.name), columns, key: Vec::new() };
    let sql = "SELECT column_name FROM information_schema.statistics
               WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index";
    table.key = table.columns(&connection.query(sql, &parameters)?.concat())?;
    Ok((!table.columns.is_empty()).then_some(table))
}
