//! The values of which a plan's [lineage](super::Lineage) is made.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use floodmark_expr::{Expr, ExprKind, TypeKind};
use xxhash_rust::xxh3::Xxh3;

use super::shape::{widest_kind, width};

/// The name of a column that no query reads, and that only keeps a place in a [layout](crate::Layout). Its hash is 0.
pub const UNUSED: &str = "$unused";

const MOST_CHARS: usize = 160;
const COMMUTATIVE: [&str; 6] = ["AND", "OR", "=", "<>", "+", "*"];

/// A value or a set of rows. Equal hashes mean the same; the text is for people.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub hash: u64,
    pub text: Arc<str>,
    /// Whether it would be another in another time zone.
    pub has_zone: bool,
    /// It grows with the types, which the hash leaves out where they make no difference to the values.
    pub width: u32,
}

impl Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Term {
    pub(super) fn new<'a>(
        text: impl Display,
        tag: impl Display,
        parts: impl IntoIterator<Item = &'a Self>,
    ) -> Self {
        let (mut hasher, mut text) = (Xxh3::new(), text.to_string());
        hasher.update(tag.to_string().as_bytes());
        let (mut has_zone, mut width) = (false, 0_u32);
        for part in parts {
            hasher.update(&part.hash.to_le_bytes());
            has_zone |= part.has_zone;
            width = width.saturating_add(part.width);
        }
        if let Some((end, _)) = text.char_indices().nth(MOST_CHARS) {
            text.replace_range(end.., "...");
        }
        Self { hash: hasher.digest(), text: text.into(), has_zone, width }
    }

    pub(super) fn unused() -> Self {
        Self { hash: 0, ..Self::leaf("nothing") }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.hash == 0
    }

    pub(super) fn leaf(text: impl Display) -> Self {
        Self::new(&text, &text, [])
    }

    pub(super) fn list(terms: &[Self]) -> Self {
        Self::new(terms.iter().map(|term| &*term.text).collect::<Vec<_>>().join(", "), "list", terms)
    }

    /// A list whose order does not count.
    pub(super) fn set(terms: impl IntoIterator<Item = Self>) -> Self {
        let by_hash: BTreeMap<_, _> = terms.into_iter().map(|term| (term.hash, term)).collect();
        Self::list(&Vec::from_iter(by_hash.into_values()))
    }

    pub(super) fn of(expr: &Expr, columns: &[Self]) -> Self {
        let text = Self::leaf(expr.show(&|column| columns[column].to_string())).text;
        Self { text, ..Self::without_text(expr, columns) }
    }

    /// Making the text of each part of an expression would take quadratic time.
    fn without_text(expr: &Expr, columns: &[Self]) -> Self {
        match &expr.kind {
            ExprKind::Column(column) => columns[*column].clone(),
            ExprKind::Literal(_) => Self::leaf(expr.show(&|_| String::new())),
            ExprKind::Call(..) if let Some(value) = widened(expr) => Self::without_text(value, columns),
            ExprKind::Call(function, arguments) => {
                let mut arguments: Vec<_> =
                    arguments.iter().map(|argument| Self::without_text(argument, columns)).collect();
                if COMMUTATIVE.contains(&function.name()) {
                    arguments.sort_by_key(|argument| argument.hash);
                }
                let is_cast = function.name().ends_with("CAST");
                let kind = if is_cast { expr.data_type.kind.clone() } else { widest_kind(&expr.data_type) };
                let call = Self::new("", format_args!("{} {kind}", function.name()), &arguments);
                Self { has_zone: call.has_zone || reads_zone(expr), ..call }
            }
        }
    }

    /// The same value, as it comes out of an operator with these rows.
    pub(super) fn within(&self, rows: &Self) -> Self {
        Self::new(self, "within", [self, rows])
    }
}

/// The value of a cast that only gives it more room.
fn widened(cast: &Expr) -> Option<&Expr> {
    let Some(("CAST", [value])) = cast.as_call() else { return None };
    let (from, to) = (&value.data_type, &cast.data_type);
    let has_room = if from.is_numeric() { width(from) <= width(to) } else { to.kind == widest_kind(to) };
    (widest_kind(from) == widest_kind(to) && has_room).then_some(value)
}

/// Whether a call turns an instant into a local time, or the other way round.
fn reads_zone(call: &Expr) -> bool {
    let is_instant = |expr: &Expr| matches!(expr.data_type.kind, TypeKind::TimestampLtz(_));
    match call.as_call() {
        Some(("UNIX_TIMESTAMP" | "TO_TIMESTAMP_LTZ", [first, ..])) if !first.data_type.is_numeric() => true,
        Some(("FROM_UNIXTIME", _)) => true,
        Some(("CAST" | "TRY_CAST", [value, ..])) => is_instant(value) != is_instant(call),
        Some(("+" | "-" | "CASE" | "COALESCE" | "IF", _)) | None => false,
        Some((_, arguments)) => arguments.iter().any(is_instant) && call.data_type.kind != TypeKind::Boolean,
    }
}
