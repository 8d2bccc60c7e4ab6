//! Functions that query and build JSON text.

use arrow::array::ArrayRef;
use floodmark_base::{Error, Result, bail, error};

use super::builtin::Parameter::{Any, Keyword, Str};
use super::builtin::{Builtin, Returns, function};
use super::{call, coerce};
use crate::arguments::{Arguments, Compiled, Row};
use crate::decimal::{Shape, scale_of};
use crate::json::Json;
use crate::json::path::{Path, Selection};
use crate::json::write::{write_json, write_list, write_object};
use crate::text::{append, write_json_characters};
use crate::{DataType, Expr, TypeKind, Value, parse};

pub(super) static FUNCTIONS: &[Builtin] = &[
    function("IS JSON", &[Str, Keyword], Returns::By(|_| Ok(DataType::BOOLEAN.not_null())), is_json)
        .optional(1),
    function(
        "JSON_EXISTS",
        &[Str, Str, Keyword],
        Returns::By(|a| check_path(a).map(|()| DataType::BOOLEAN)),
        exists,
    )
    .optional(1),
    function("JSON_VALUE", &[Str, Str, Any, Keyword, Any, Keyword, Any], Returns::By(value_type), value)
        .optional(5),
    function("JSON_QUERY", &[Str, Str, Any, Keyword, Keyword, Keyword], Returns::By(query_type), query)
        .optional(4),
    function("JSON_QUOTE", &[Str], Returns::STRING, |a| a.strings(|r, out| quote(out, r.str(0)))),
    function("JSON_UNQUOTE", &[Str], Returns::STRING, |a| {
        a.strings(|r, out| {
            let string = Json::parse(r.str(0)).filter(|json| json.text() == r.str(0)).and_then(Json::as_str);
            out.push_str(string.as_deref().unwrap_or(r.str(0)));
        })
    }),
    function("JSON_STRING", &[Any], Returns::STRING, |a| {
        a.strings(|r, out| write_json(out, &r.value(0), a.all[0].data_type))
    }),
    // Marks text that is known to be JSON.
    function("$JSON", &[Str], Returns::STRING, |a| a.slices(|r| Some(r.str(0)))),
    function("$UNQUOTE_MEMBERS", &[Str], Returns::STRING, |a| a.strings(unquote_members)),
    function("JSON", &[Str], Returns::STRING, |a| {
        a.strings(|r, out| match Json::parse(r.str(0)) {
            Some(json) => json.write(out).map(Some),
            None if r.str(0).trim().is_empty() => Ok(None),
            None => bail!(Data, "the text is not valid JSON; test it with IS JSON"),
        })
    }),
    function("JSON_OBJECT", &[Keyword, Any], Returns::By(object_type), object).optional(2).variadic(),
    function("JSON_ARRAY", &[Keyword, Any], Returns::By(|a| encode(a.iter_mut().skip(1))), |a| {
        a.strict_in(0).strings(|r, out| {
            let kept = (1..r.count()).filter(|&index| is_kept(r, index));
            write_list(out, ['[', ']'], kept, |out, index| write_member(out, r, index))
        })
    })
    .optional(2)
    .variadic(),
];

fn is_json(a: Arguments<'_>) -> Result<ArrayRef> {
    a.strict_in(0).booleans(|r| {
        let is_whole = |json: &Json<'_>| json.text().len() == r.str(0).trim_ascii().len();
        Json::parse(r.str(0)).filter(|json| !r.is_null(0) && is_whole(json)).is_some_and(|json| {
            match a.keyword(1) {
                "SCALAR" => json.is_scalar(),
                "ARRAY" => json.is_array(),
                "OBJECT" => json.is_object(),
                _ => true,
            }
        })
    })
}

fn check_path(arguments: &[Expr]) -> Result<()> {
    arguments[1].as_literal().and_then(Value::as_str).map_or(Ok(()), |path| Path::new(path).map(drop))
}

fn path<'a>(a: Arguments<'a>) -> Compiled<'a, Result<Path>, impl Fn(Row<'a>) -> Result<Path>> {
    a.compiled(1..2, |r| Path::new(r.str(1)))
}

fn no_result() -> Error {
    error!(Data, "the path finds no fitting value in the JSON, and the call says ERROR for that")
}

fn exists(a: Arguments<'_>) -> Result<ArrayRef> {
    let mut path = path(a);
    a.booleans(|r| match (path.checked(r)?.select(r.str(0)), a.keyword(2)) {
        (Selection::Failed, "ERROR") => Err(no_result()),
        (Selection::Failed, "UNKNOWN") => Ok(None),
        (Selection::Failed, on_error) => Ok(Some(on_error == "TRUE")),
        (found, _) => Ok(Some(!matches!(found, Selection::Empty))),
    })
}

/// The type after RETURNING.
fn returning(arguments: &[Expr]) -> Result<DataType> {
    check_path(arguments)?;
    let given = arguments.get(2).map(|argument| &argument.data_type).filter(|given| !given.is_null());
    Ok(given.filter(|given| !given.is_string()).map_or(DataType::STRING, |given| given.with_nullable(true)))
}

fn value_type(arguments: &mut [Expr]) -> Result<DataType> {
    let result = returning(arguments)?;
    if !(result.is_string() || result.is_boolean() || result.is_numeric()) {
        bail!(Unsupported, "JSON_VALUE returns a string, BOOLEAN or number, not {}; add a CAST", result.kind);
    }
    arguments.iter_mut().skip(4).step_by(2).try_for_each(|default| coerce(default, &result))?;
    Ok(result)
}

fn value(a: Arguments<'_>) -> Result<ArrayRef> {
    const ON_EMPTY: usize = 3;
    const ON_ERROR: usize = 5;
    let (mut path, result) = (path(a), &a.site.result);
    // Writes the scalar that the path finds, or gives the argument with the clause that applies instead.
    let mut find = |r, out: &mut String| -> Result<Option<usize>> {
        let path = path.checked(r)?;
        match path.select(r.str(0)) {
            Selection::One(json) if json.is_scalar() => json.write_unquoted(out)?,
            Selection::Count(count) => append!(out, "{count}"),
            Selection::Failed => return Ok(Some(ON_ERROR)),
            _ => return Ok(Some(if path.lax { ON_EMPTY } else { ON_ERROR })),
        }
        Ok(None)
    };
    let default = |r: Row<'_>, clause: usize| match a.keyword(clause) {
        "ERROR" => Err(no_result()),
        "DEFAULT" if clause + 1 < r.count() && !r.is_null(clause + 1) => Ok(Some(clause + 1)),
        _ => Ok(None),
    };
    if result.is_string() {
        return a.strict_in(2).strings(|r, out| match find(r, out)? {
            Some(clause) => default(r, clause).map(|default| default.map(|at| out.push_str(r.str(at)))),
            None => Ok(Some(())),
        });
    }
    let mut text = String::new();
    a.strict_in(2).values(|r| {
        text.clear();
        match (find(r, &mut text)?, typed(&text, result)) {
            (None, Some(value)) => Ok(Some(value)),
            (clause, _) => {
                default(r, clause.unwrap_or(ON_ERROR)).map(|default| default.map(|at| r.value(at)))
            }
        }
    })
}

fn typed(text: &str, data_type: &DataType) -> Option<Value> {
    match data_type.kind {
        TypeKind::Boolean => text.parse().ok().map(Value::Boolean),
        TypeKind::Float | TypeKind::Double => parse::floating(text).map(Value::Float),
        TypeKind::Decimal { .. } => {
            Shape::of(data_type).fit(parse::decimal(text, scale_of(data_type))?).map(Value::Decimal)
        }
        _ => parse::integer(text, data_type).map(Value::Int),
    }
}

fn query_type(arguments: &mut [Expr]) -> Result<DataType> {
    match returning(arguments)? {
        result if result.is_string() => Ok(result),
        result if result.element().is_some_and(DataType::is_string) => Ok(DataType::array(DataType::STRING)),
        result => bail!(Unsupported, "JSON_QUERY returns STRING or ARRAY<STRING>, not {}", result.kind),
    }
}

fn query(a: Arguments<'_>) -> Result<ArrayRef> {
    let mut path = path(a);
    if a.site.result.is_string() {
        return a.strict_in(2).strings(|r, out| write_query(out, r, path.checked(r)?));
    }
    let element = |json: Json<'_>| {
        let mut text = String::new();
        json.write_unquoted(&mut text)
            .map(|()| if json.is_null() { Value::Null } else { text.as_str().into() })
    };
    a.strict_in(2).values(|r| {
        let mut text = String::new();
        write_query(&mut text, r, path.checked(r)?)?;
        let array = Json::parse(&text).filter(|json| json.is_array());
        array.map(|array| array.children().map(element).collect::<Result<_>>().map(Value::List)).transpose()
    })
}

fn write_query(out: &mut String, row: Row<'_>, path: &Path) -> Result<Option<()>> {
    let found = path.select(row.str(0));
    let clause = match found {
        Selection::Failed => row.str_or(5, "NULL"),
        Selection::Empty => row.str_or(4, "NULL"),
        _ => {
            match found {
                Selection::One(json) => json.write(out)?,
                Selection::Many(all) => write_list(out, ['[', ']'], all, |out, json| json.write(out))?,
                Selection::Count(count) => append!(out, "{count}"),
                Selection::Failed | Selection::Empty => {}
            }
            let wrapper = row.str_or(3, "WITHOUT");
            if wrapper == "UNCONDITIONAL" || (wrapper == "CONDITIONAL" && !out.starts_with('[')) {
                *out = format!("[{out}]");
            }
            if out.starts_with(['[', '{']) {
                return Ok(Some(()));
            }
            out.clear();
            row.str_or(if path.lax { 4 } else { 5 }, "NULL")
        }
    };
    match clause {
        "ERROR" => return Err(no_result()),
        "EMPTY ARRAY" => out.push_str("[]"),
        "EMPTY OBJECT" => out.push_str("{}"),
        _ => return Ok(None),
    }
    Ok(Some(()))
}

/// Unlike the other functions, JSON_QUOTE writes only ASCII, and escapes the slash.
fn quote(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '/' => out.push_str("\\/"),
            _ if c.is_ascii() => write_json_characters(out, &[c as u8]),
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| append!(out, "\\u{unit:04x}")),
        }
    }
    out.push('"');
}

fn object_type(arguments: &mut [Expr]) -> Result<DataType> {
    let (pairs, odd) = arguments.get(1..).unwrap_or_default().as_chunks::<2>();
    if !odd.is_empty() || pairs.iter().any(|[key, _]| !key.data_type.is_string()) {
        bail!(Invalid, "JSON_OBJECT takes string keys with values, as in JSON_OBJECT('id' VALUE id)");
    }
    encode(arguments.iter_mut().skip(2).step_by(2))
}

fn object(a: Arguments<'_>) -> Result<ArrayRef> {
    a.strict_in(0).strings(|r, out| {
        let keys = (1..r.count()).step_by(2);
        if keys.clone().any(|key| r.is_null(key)) {
            bail!(Data, "a key is NULL; replace it with COALESCE");
        }
        let members = keys.filter(|key| is_kept(r, key + 1)).map(|key| (r.str(key), key + 1));
        write_object(out, members, |out, index| write_member(out, r, index))
    })
}

fn is_kept(row: Row<'_>, argument: usize) -> bool {
    !row.is_null(argument) || row.str(0) == "NULL"
}

/// Replaces each string in an array or object by the JSON that it holds.
fn unquote_members(row: Row<'_>, out: &mut String) -> Result<()> {
    let Some(json) = Json::parse(row.str(0)).filter(|json| !json.is_scalar()) else {
        bail!(Data, "the text is no JSON array or object");
    };
    let brackets = if json.is_object() { ['{', '}'] } else { ['[', ']'] };
    write_list(out, brackets, json.members(), |out, (key, value)| {
        if json.is_object() {
            append!(out, "{}:", key.text());
        }
        out.push_str(value.as_str().as_deref().unwrap_or(value.text()));
        Ok(())
    })
}

/// Makes JSON text of each value.
fn encode<'a>(values: impl Iterator<Item = &'a mut Expr>) -> Result<DataType> {
    for value in values {
        if !value.builds_json() {
            *value = call("JSON_STRING", vec![value.clone()])?;
        }
    }
    Ok(DataType::STRING.not_null())
}

fn write_member(out: &mut String, row: Row<'_>, argument: usize) -> Result<()> {
    out.push_str(if row.is_null(argument) { "null" } else { row.str(argument) });
    Ok(())
}
