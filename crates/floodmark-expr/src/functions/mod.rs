//! The built-in functions, one table per family, and the choice among them.

mod arithmetic;
mod builtin;
mod cast;
mod collection;
mod comparison;
mod construction;
mod encoding;
mod hash;
mod interval;
mod json;
mod like;
mod logic;
mod math;
mod printf;
mod regexp;
mod string;
mod substring;
mod temporal;
#[cfg(test)]
mod tests;
mod text_kind;
mod units;
mod url;

pub(crate) use builtin::{Body, Builtin, Kernel, LazyKernel};
pub(crate) use cast::{CAST, TRY_CAST};
use floodmark_base::{Result, bail, error};

use crate::aggregates::AGGREGATES;
use crate::expr::Definition;
use crate::{DataType, Expr, ExprKind, Function, Overflow, SessionContext};

static FAMILIES: &[&[Builtin]] = &[
    arithmetic::FUNCTIONS,
    comparison::FUNCTIONS,
    logic::FUNCTIONS,
    cast::FUNCTIONS,
    construction::FUNCTIONS,
    interval::FUNCTIONS,
    units::FUNCTIONS,
    temporal::FUNCTIONS,
    collection::FUNCTIONS,
    encoding::FUNCTIONS,
    hash::FUNCTIONS,
    like::FUNCTIONS,
    math::FUNCTIONS,
    regexp::FUNCTIONS,
    string::FUNCTIONS,
    substring::FUNCTIONS,
    text_kind::FUNCTIONS,
    url::FUNCTIONS,
    json::FUNCTIONS,
];

/// Other names for functions.
const ALIASES: &[(&str, &str)] = &[
    ("!=", "<>"),
    ("CEILING", "CEIL"),
    ("CHARACTER_LENGTH", "CHAR_LENGTH"),
    ("CURRENT_ROW_TIMESTAMP", "CURRENT_TIMESTAMP"),
    ("IS NOT UNKNOWN", "IS NOT NULL"),
    ("IS UNKNOWN", "IS NULL"),
    ("LOCALTIME", "CURRENT_TIME"),
    ("MOD", "%"),
    ("NOW", "CURRENT_TIMESTAMP"),
    ("SUBSTR", "SUBSTRING"),
];

fn builtins() -> impl Iterator<Item = &'static Builtin> {
    FAMILIES.iter().copied().flatten()
}

fn overloads(name: &str) -> impl Iterator<Item = &'static Builtin> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, original)| original);
    builtins().filter(move |builtin| builtin.name == name)
}

/// Whether `name`, in any case, is a scalar function or one of the user's.
pub fn is_function(name: &str, session: &SessionContext) -> bool {
    let name = name.to_uppercase();
    session.functions().contains_key(&name) || overloads(&name).next().is_some()
}

/// The names of the user's functions, in upper case, and of all built-in functions if those are wanted.
pub fn function_names(session: &SessionContext, with_built_in: bool) -> std::collections::BTreeSet<String> {
    let built_in =
        builtins().map(|builtin| builtin.name).chain(ALIASES.iter().chain(AGGREGATES).map(|(name, _)| *name));
    let is_word = |name: &&str| name.starts_with(char::is_alphabetic) && !name.contains(' ');
    built_in
        .filter(|name| with_built_in && is_word(name))
        .map(str::to_owned)
        .chain(session.functions().keys().cloned())
        .collect()
}

pub(crate) fn resolve(written: &str, arguments: Vec<Expr>, session: &SessionContext) -> Result<Expr> {
    let name = written.to_uppercase();
    if let Some(function) = session.functions().get(&name) {
        let arguments = function.coerce(arguments)?;
        let kind = ExprKind::Call(Function::from(Definition::User(function.clone())), arguments);
        return Ok(Expr { kind, data_type: function.result.clone() });
    }
    if let ("JSON_STRING", [value]) = (name.as_str(), &arguments[..])
        && value.builds_json()
    {
        // The same text, but no longer a call whose JSON the next function embeds.
        return call("CONCAT", arguments);
    }
    if overloads(&name).next().is_some() {
        let arguments =
            if session.overflow == Overflow::Fail { unrounded(&name, arguments)? } else { arguments };
        return call(&name, arguments);
    }
    let known = (builtins().map(|builtin| builtin.name))
        .chain(ALIASES.iter().chain(AGGREGATES).map(|(name, _)| *name))
        .chain(session.functions().keys().map(String::as_str));
    match known.map(|known| (strsim::damerau_levenshtein(known, &name), known)).min() {
        Some((0, _)) => bail!(Invalid, "{name} is an aggregate function, which is not allowed here"),
        Some((edits, known)) if edits <= name.len().div_ceil(4) => {
            bail!(Invalid, "unknown function {written}; did you mean {known}?")
        }
        _ => bail!(Invalid, "unknown function {written}; docs/sql-functions.md lists the functions"),
    }
}

/// For a function that passes on some of its arguments: gives them a common type that keeps their decimal places,
/// where Flink's would round them.
fn unrounded(name: &str, mut arguments: Vec<Expr>) -> Result<Vec<Expr>> {
    let count = arguments.len();
    let is_passed_on = |index: usize| match name {
        "CASE" => index % 2 == 1 || index + 1 == count,
        "IF" => index > 0,
        "MAP" => index % 2 == 1,
        "COALESCE" | "IFNULL" | "GREATEST" | "LEAST" | "MAP_UNION" => true,
        _ => matches!(name, "ARRAY" | "ARRAY_CONCAT" | "ARRAY_UNION" | "ARRAY_EXCEPT" | "ARRAY_INTERSECT"),
    };
    let common = |unite: fn(&DataType, &DataType) -> Option<DataType>| {
        let mut types =
            (0..count).filter(|&index| is_passed_on(index)).map(|index| &arguments[index].data_type);
        let first = types.next()?.clone();
        types.try_fold(first, |all, next| unite(&all, next))
    };
    if let Some(exact) = common(DataType::common_unrounded)
        && common(DataType::common).is_some_and(|rounding| rounding != exact)
    {
        (0..count)
            .filter(|&index| is_passed_on(index))
            .try_for_each(|index| coerce(&mut arguments[index], &exact))?;
    }
    Ok(arguments)
}

/// Calls a built-in function by its upper-case name.
fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    if let Some(builtin) = overloads(name).find(|builtin| builtin.admits(&arguments)) {
        return builtin.bind(arguments);
    }
    let usages: Vec<_> = overloads(name).map(Builtin::usage).collect();
    bail!(Invalid, "cannot apply {name} to ({}); it takes {}", type_list(&arguments), usages.join(" or "))
}

fn type_list<'a>(arguments: impl IntoIterator<Item = &'a Expr>) -> String {
    arguments.into_iter().map(|argument| argument.data_type.kind.to_string()).collect::<Vec<_>>().join(", ")
}

fn any_nullable(arguments: &[Expr]) -> bool {
    arguments.iter().any(|argument| argument.data_type.nullable)
}

/// Casts an argument in place.
fn coerce(argument: &mut Expr, target: &DataType) -> Result<()> {
    *argument = std::mem::replace(argument, Expr::null()).cast(target)?;
    Ok(())
}

/// Casts the arguments to their common type, and gives that type.
fn unify<'a>(arguments: impl IntoIterator<Item = &'a mut Expr>) -> Result<DataType> {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let common =
        DataType::common_of(arguments.iter().map(|argument| &argument.data_type)).ok_or_else(|| {
            let types = type_list(arguments.iter().map(|argument| &**argument));
            error!(Invalid, "the values have no common type: {types}; add a CAST")
        })?;
    arguments.into_iter().try_for_each(|argument| coerce(argument, &common))?;
    Ok(common)
}
