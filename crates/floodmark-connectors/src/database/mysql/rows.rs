//! Reads the row images of the binary log.
//!
//! The library's own rows build a description of each column for each row, so only its values are used.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use encoding_rs::Encoding;
use floodmark_expr::RowKind;
use floodmark_time::calendar::date_from_days;
use mysql_async::Value;
use mysql_async::binlog::events::{
    OptionalMetaExtractor, OptionalMetadataField, RowsEventData, TableMapEvent,
};
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType::{self, *};
use mysql_common::io::ParseBuf;

use super::values::{to_json, write_json, write_value};
use crate::database::cdc::log::{Changes, LoggedTable};
use crate::database::cells::Cells;
use crate::database::schema::{Kind, TableName, find_name};

const BINARY: u16 = 63;
const DAY_SECONDS: i64 = 86_400;

/// The name of the character set of each collation.
pub(super) type Charsets = HashMap<u16, String>;

struct Column {
    column_type: ColumnType,
    metadata: Vec<u8>,
    is_unsigned: bool,
    kind: Kind,
    /// `None` for UTF-8 and bytes.
    encoding: Option<&'static Encoding>,
    /// Of an ENUM or a SET.
    members: Vec<Vec<u8>>,
}

/// How a table's rows are logged.
pub(super) struct Layout {
    table: Arc<LoggedTable>,
    columns: Vec<Column>,
    /// Where each of the wanted columns is.
    places: Vec<Option<usize>>,
}

fn unreadable(reason: impl Into<String>) -> io::Error {
    io::Error::other(reason.into())
}

fn encoding_of(charset: &str) -> io::Result<Option<&'static Encoding>> {
    let label = match charset {
        "utf8" | "utf8mb3" | "utf8mb4" | "ascii" | "binary" => return Ok(None),
        "ucs2" | "utf16" => "utf-16be",
        "utf16le" => "utf-16le",
        "cp932" => "sjis",
        "ujis" | "eucjpms" => "euc-jp",
        "euckr" => "euc-kr",
        "koi8r" => "koi8-r",
        "koi8u" => "koi8-u",
        other => other,
    };
    Encoding::for_label(label.as_bytes())
        .map(Some)
        .ok_or_else(|| unreadable(format!("the character set `{charset}` is not supported")))
}

fn kind_of(column_type: ColumnType, metadata: &[u8], collation: u16) -> Kind {
    let [first, second] = [0, 1].map(|index| metadata.get(index).copied().unwrap_or(0));
    match column_type {
        MYSQL_TYPE_NEWDECIMAL => Kind::Decimal(Some(second)),
        MYSQL_TYPE_FLOAT => Kind::Float,
        MYSQL_TYPE_DOUBLE => Kind::Double,
        MYSQL_TYPE_BIT => Kind::Bits(second + u8::from(first > 0)),
        MYSQL_TYPE_NEWDATE => Kind::Date,
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => Kind::Time(first),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => Kind::Timestamp(first),
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => Kind::Instant(first),
        MYSQL_TYPE_JSON => Kind::Json,
        MYSQL_TYPE_ENUM => Kind::Enum,
        MYSQL_TYPE_SET => Kind::Set,
        _ if column_type.is_numeric_type() => Kind::Integer,
        _ if collation == BINARY => Kind::Bytes,
        _ => Kind::Text,
    }
}

/// The members of each ENUM, and of each SET.
fn members(event: &TableMapEvent<'_>) -> io::Result<[Vec<Vec<Vec<u8>>>; 2]> {
    let (mut enums, mut sets) = (Vec::new(), Vec::new());
    for field in event.iter_optional_meta() {
        match field? {
            OptionalMetadataField::EnumStrValue(columns) => {
                for column in columns.iter_values() {
                    enums.push(column?.values().iter().map(|member| member.value_raw().to_vec()).collect());
                }
            }
            OptionalMetadataField::SetStrValue(columns) => {
                for column in columns.iter_values() {
                    sets.push(column?.values().iter().map(|member| member.value_raw().to_vec()).collect());
                }
            }
            _ => {}
        }
    }
    Ok([enums, sets])
}

impl Layout {
    pub(super) fn new(
        event: &TableMapEvent<'_>,
        name: TableName,
        wanted: &[String],
        charsets: &Charsets,
        is_mariadb: bool,
    ) -> io::Result<Self> {
        let described = OptionalMetaExtractor::new(event.iter_optional_meta())?;
        let names = described
            .iter_column_name()
            .map(|name| Ok(name?.name().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        if names.is_empty() {
            return Err(unreadable(
                "a change was logged without the names of its columns, before binlog_row_metadata was FULL; start afresh",
            ));
        }
        let places: Vec<_> =
            wanted.iter().map(|name| find_name(name, names.iter().map(String::as_str))).collect();
        let (mut signs, mut collations, mut member_collations) =
            (described.iter_signedness(), described.iter_charset(), described.iter_enum_and_set_charset());
        let ([mut enums, mut sets], mut columns) = (members(event)?.map(Vec::into_iter), Vec::new());
        for index in 0..names.len() {
            let column_type = event
                .get_column_type(index)
                .map_err(io::Error::other)?
                .ok_or_else(|| unreadable("a column has no type"))?;
            let (collation, members) = match column_type {
                MYSQL_TYPE_ENUM => (member_collations.next(), enums.next()),
                MYSQL_TYPE_SET => (member_collations.next(), sets.next()),
                MYSQL_TYPE_GEOMETRY if is_mariadb => (collations.next(), None),
                MYSQL_TYPE_VECTOR => (collations.next(), None),
                _ => (column_type.is_character_type().then(|| collations.next()).flatten(), None),
            };
            let collation = collation.transpose()?.unwrap_or(BINARY);
            let charset = charsets.get(&collation).map_or("unknown", String::as_str);
            let metadata = event.get_column_metadata(index).unwrap_or_default().to_vec();
            columns.push(Column {
                column_type,
                is_unsigned: column_type.is_numeric_type() && signs.next() == Some(true),
                kind: kind_of(column_type, &metadata, collation),
                metadata,
                encoding: if places.contains(&Some(index)) { encoding_of(charset)? } else { None },
                members: members.unwrap_or_default(),
            });
        }
        let kinds = places.iter().map(|place| place.map(|place| columns[place].kind.clone())).collect();
        Ok(Self { table: Arc::new(LoggedTable { name, kinds }), columns, places })
    }

    pub(super) fn read(&self, event: &RowsEventData<'_>) -> io::Result<Changes> {
        let (before, after) = (event.columns_before_image(), event.columns_after_image());
        let is_partial =
            before.into_iter().chain(after).any(|present| present.count_ones() < self.columns.len());
        if is_partial || matches!(event, RowsEventData::PartialUpdateRowsEvent(_)) {
            return Err(unreadable(
                "a session has logged a part of a row; keep binlog_row_image FULL and binlog_row_value_options empty, and start afresh",
            ));
        }
        let kinds = match (before, after) {
            (Some(_), Some(_)) => &[RowKind::UpdateBefore, RowKind::UpdateAfter][..],
            (Some(_), None) => &[RowKind::Delete],
            (None, _) => &[RowKind::Insert],
        };
        let (mut changes, mut data, mut values) =
            (Changes::new(&self.table), ParseBuf(event.rows_data()), Vec::new());
        for kind in kinds.iter().cycle() {
            if data.is_empty() {
                break;
            }
            let nulls: &[u8] = data.parse(self.columns.len().div_ceil(8))?;
            for (index, column) in self.columns.iter().enumerate() {
                let is_null = nulls[index / 8] >> (index % 8) & 1 == 1;
                values.push((!is_null).then(|| column.parse(&mut data)).transpose()?);
            }
            for place in &self.places {
                match place.and_then(|place| Some((&self.columns[place], values[place].as_ref()?))) {
                    Some((column, value)) => column.push(&mut changes.rows, value)?,
                    None => changes.rows.push(None),
                }
            }
            values.clear();
            changes.end_row(*kind);
        }
        Ok(changes)
    }
}

impl Column {
    fn parse<'a>(&'a self, data: &mut ParseBuf<'a>) -> io::Result<BinlogValue<'a>> {
        // The library misreads a negative time with hundredths. It is the same number as with ten thousandths, but for the unit.
        if let (MYSQL_TYPE_TIME2, Kind::Time(1 | 2), &[high @ ..0x80, middle, low, hundredths, ..]) =
            (self.column_type, &self.kind, data.0)
        {
            let [first, second] =
                if hundredths == 0 { [0; 2] } else { ((i16::from(hundredths) - 0x100) * 100).to_be_bytes() };
            data.skip(4);
            return ParseBuf(&[high, middle, low, first, second])
                .parse::<BinlogValue<'_>>((MYSQL_TYPE_TIME2, &[4], false, false))
                .map(BinlogValue::into_owned);
        }
        data.parse((self.column_type, &self.metadata[..], self.is_unsigned, false))
    }

    fn write_text(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        match self.encoding {
            Some(encoding) => out.extend_from_slice(encoding.decode_without_bom_handling(bytes).0.as_bytes()),
            None => out.extend_from_slice(bytes),
        }
    }

    fn push(&self, cells: &mut Cells, value: &BinlogValue<'_>) -> io::Result<()> {
        match value {
            BinlogValue::Value(value) => cells.push_with(|out| self.write(out, value)),
            BinlogValue::Jsonb(json) => {
                json.clone().parse().map(|json| cells.push_with(|out| write_json(out, to_json(json))))?
            }
            BinlogValue::JsonDiff(_) => return Err(unreadable("a JSON value is logged in part")),
        }
        Ok(())
    }

    /// Writes what a query would give.
    fn write(&self, out: &mut Vec<u8>, value: &Value) {
        match (self.column_type, value) {
            (MYSQL_TYPE_INT24, Value::Int(bits)) if !self.is_unsigned => {
                write_value(out, &Value::Int(bits << 40 >> 40), &self.kind)
            }
            (MYSQL_TYPE_YEAR, Value::Bytes(year)) if year == b"1900" => out.push(b'0'),
            (MYSQL_TYPE_TIMESTAMP, Value::Int(seconds)) => {
                write_value(out, &instant(*seconds, 0), &self.kind)
            }
            (MYSQL_TYPE_TIMESTAMP2, Value::Bytes(text)) => {
                let text = str::from_utf8(text).unwrap_or_default();
                let (seconds, micros) = text.split_once('.').unwrap_or((text, "0"));
                // MariaDB's go beyond 2038, where the library's number is negative.
                let seconds = seconds.parse::<i64>().unwrap_or(0) as u32;
                write_value(out, &instant(seconds.into(), micros.parse().unwrap_or(0)), &self.kind);
            }
            (MYSQL_TYPE_ENUM, Value::Int(number)) => {
                let member = (*number as usize).checked_sub(1).and_then(|index| self.members.get(index));
                member.into_iter().for_each(|member| self.write_text(out, member));
            }
            (MYSQL_TYPE_SET, Value::Bytes(bits)) => {
                let present = self.members.iter().enumerate().filter(|(index, _)| {
                    bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
                });
                for (count, (_, member)) in present.enumerate() {
                    out.extend((count > 0).then_some(b','));
                    self.write_text(out, member);
                }
            }
            // The log leaves out the zeros that fill a BINARY.
            (MYSQL_TYPE_STRING, Value::Bytes(bytes)) if self.kind == Kind::Bytes => {
                let length = self.metadata.get(1).map_or(0, |length| usize::from(*length));
                out.extend(
                    bytes.iter().copied().chain(std::iter::repeat_n(0, length.saturating_sub(bytes.len()))),
                );
            }
            (_, Value::Bytes(bytes)) if self.kind == Kind::Text => self.write_text(out, bytes),
            _ => write_value(out, value, &self.kind),
        }
    }
}

/// The first second stands for the zero date.
fn instant(seconds: i64, micros: u32) -> Value {
    let (year, month, day) =
        if (seconds, micros) == (0, 0) { (0, 0, 0) } else { date_from_days(seconds / DAY_SECONDS) };
    let time = seconds % DAY_SECONDS;
    Value::Date(
        year as u16,
        month as u8,
        day as u8,
        (time / 3600) as u8,
        (time / 60 % 60) as u8,
        (time % 60) as u8,
        micros,
    )
}
