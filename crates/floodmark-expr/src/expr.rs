//! Typed scalar expressions.

use std::fmt;
use std::sync::Arc;

use floodmark_base::{Result, bail};

use crate::functions::{self, Builtin};
use crate::{DataType, Evaluator, SessionContext, TypeKind, UserFunction, Value};

/// An expression whose names are resolved and whose implicit casts are written out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Expr {
    pub kind: ExprKind,
    pub data_type: DataType,
}

/// Operators, casts, CASE and field access are all calls.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ExprKind {
    /// The input column with this index.
    Column(usize),
    Literal(Value),
    Call(Function, Vec<Expr>),
}

/// A resolved scalar function.
#[derive(Clone)]
pub struct Function {
    pub(crate) definition: Definition,
    pub(crate) written: Option<Arc<Written>>,
}

/// How the script spells a call, for its errors. Calls that are spelt differently are still equal.
pub(crate) struct Written {
    pub(crate) call: String,
    /// The operand to cast if the result overflows.
    pub(crate) operand: Option<String>,
}

/// On one line, and cut short if it is long.
fn abridged(text: &str) -> String {
    const MAX_CHARS: usize = 100;
    let mut characters =
        text.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    let start: String = characters.by_ref().take(MAX_CHARS).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

impl From<Definition> for Function {
    fn from(definition: Definition) -> Self {
        Self { definition, written: None }
    }
}

#[derive(Clone)]
pub(crate) enum Definition {
    Builtin(&'static Builtin),
    User(Arc<UserFunction>),
}

impl Function {
    /// Its name in upper case, or an operator's symbol.
    pub fn name(&self) -> &str {
        match &self.definition {
            Definition::Builtin(builtin) => builtin.name,
            Definition::User(function) => &function.name,
        }
    }
}

// Overloads share a name, but the arguments of a call tell them apart.
impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl std::hash::Hash for Function {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Expr {
    pub fn column(index: usize, data_type: DataType) -> Self {
        Self { kind: ExprKind::Column(index), data_type }
    }

    /// A constant. Its type is nullable only if it is NULL.
    pub fn literal(value: Value, data_type: DataType) -> Self {
        Self { data_type: data_type.with_nullable(value.is_null()), kind: ExprKind::Literal(value) }
    }

    /// A bare NULL.
    pub fn null() -> Self {
        Self::literal(Value::Null, DataType::NULL)
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(Value::Boolean(value), DataType::BOOLEAN)
    }

    /// An INT, or a BIGINT if it needs one.
    pub fn integer(value: i64) -> Self {
        Self::literal(
            Value::Int(value),
            if i32::try_from(value).is_ok() { DataType::INT } else { DataType::BIGINT },
        )
    }

    /// A CHAR of the text's length. Keywords are passed to functions as these.
    pub fn string(text: &str) -> Self {
        Self::literal(text.into(), TypeKind::Char(text.chars().count() as u32).into())
    }

    /// Calls a function or operator, by the convention in the [crate's documentation](crate).
    pub fn call(name: &str, arguments: Vec<Self>, session: &SessionContext) -> Result<Self> {
        functions::resolve(name, arguments, session)
    }

    /// CAST. The result is nullable if this expression is; a cast that changes nothing is left out.
    pub fn cast(self, target: &DataType) -> Result<Self> {
        self.check_cast(target)?;
        Ok(match self.kind {
            _ if self.data_type.kind == target.kind => self,
            ExprKind::Literal(Value::Null) => Self::literal(Value::Null, target.clone()),
            _ => {
                // Flink makes NULL of a number that does not fit a DECIMAL.
                let nullable = self.data_type.nullable || target.is_decimal();
                functions::CAST.call(vec![self], target.with_nullable(nullable))
            }
        })
    }

    /// TRY_CAST: NULL where CAST would fail.
    pub fn try_cast(self, target: &DataType) -> Result<Self> {
        self.check_cast(target)?;
        Ok(functions::TRY_CAST.call(vec![self], target.with_nullable(true)))
    }

    fn check_cast(&self, target: &DataType) -> Result<()> {
        let from = &self.data_type;
        if from.can_cast(target) || from.kind == target.kind {
            return Ok(());
        }
        let remedy = if from.is_timestamp() && target.is_numeric() {
            "; use UNIX_TIMESTAMP(CAST(value AS STRING))"
        } else if from.is_numeric() && target.is_timestamp() {
            "; use TO_TIMESTAMP_LTZ(value, 3) for milliseconds, or TO_TIMESTAMP_LTZ(value, 0) for seconds"
        } else {
            ""
        };
        bail!(Invalid, "cannot cast {} to {}{remedy}", from.kind, target.kind)
    }

    /// Gives a call the text by which its errors name it, and that of the operand to cast if it overflows.
    #[must_use]
    pub fn written_as(mut self, call: &str, operand: Option<&str>) -> Self {
        if let ExprKind::Call(function, _) = &mut self.kind {
            let written = || Written { call: abridged(call), operand: operand.map(abridged) };
            function.written.get_or_insert_with(|| Arc::new(written()));
        }
        self
    }

    pub fn as_column(&self) -> Option<usize> {
        if let ExprKind::Column(index) = self.kind { Some(index) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let ExprKind::Literal(value) = &self.kind { Some(value) } else { None }
    }

    /// What it casts to a wider integer or text, or else itself.
    pub fn without_widening(&self) -> &Self {
        let widens = |from: &DataType, to: &DataType| match (&from.kind, &to.kind) {
            (crate::TypeKind::VarChar(from) | crate::TypeKind::Char(from), crate::TypeKind::VarChar(to)) => {
                from <= to
            }
            _ => to.is_integer() && from.always_fits(to),
        };
        match self.as_call() {
            Some(("CAST", [from])) if widens(&from.data_type, &self.data_type) => from,
            _ => self,
        }
    }

    /// The function's name and its arguments, if this is a call.
    pub fn as_call(&self) -> Option<(&str, &[Self])> {
        if let ExprKind::Call(function, arguments) = &self.kind {
            Some((function.name(), arguments))
        } else {
            None
        }
    }

    /// The ROW and the field's name, if this takes a field.
    pub fn as_field(&self) -> Option<(&Self, &str)> {
        let ("FIELD", [row, name]) = self.as_call()? else { return None };
        Some((row, name.as_literal()?.as_str()?))
    }

    /// The arguments of a call, or nothing.
    pub fn arguments(&self) -> &[Self] {
        self.as_call().map_or(&[], |(_, arguments)| arguments)
    }

    /// Whether this expression or any inside it passes the test.
    pub fn any(&self, test: &mut dyn FnMut(&Self) -> bool) -> bool {
        test(self) || self.arguments().iter().any(|argument| argument.any(test))
    }

    /// The columns that it reads, in ascending order.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = std::collections::BTreeSet::new();
        self.any(&mut |expr| {
            columns.extend(expr.as_column());
            false
        });
        columns.into_iter().collect()
    }

    /// Replaces the outermost expressions for which `replacement` gives one of the same type.
    #[must_use]
    pub fn replace(&self, replacement: &mut dyn FnMut(&Self) -> Option<Self>) -> Self {
        replacement(self).unwrap_or_else(|| self.map_arguments(|argument| argument.replace(replacement)))
    }

    /// Gives each column a new index.
    #[must_use]
    pub fn remap_columns(&self, mut new_index: impl FnMut(usize) -> usize) -> Self {
        self.replace(&mut |expr| Some(Self::column(new_index(expr.as_column()?), expr.data_type.clone())))
    }

    fn map_arguments(&self, change: impl FnMut(&Self) -> Self) -> Self {
        let ExprKind::Call(function, arguments) = &self.kind else { return self.clone() };
        let kind = ExprKind::Call(function.clone(), arguments.iter().map(change).collect());
        Self { kind, data_type: self.data_type.clone() }
    }

    /// Whether equal rows give equal results: it reads no clock, watermark or random number.
    pub fn is_deterministic(&self) -> bool {
        !self.any(&mut |expr| match &expr.kind {
            ExprKind::Call(Function { definition: Definition::Builtin(builtin), .. }, _) => builtin.volatile,
            ExprKind::Call(Function { definition: Definition::User(function), .. }, _) => {
                !function.is_deterministic
            }
            _ => false,
        })
    }

    /// Whether it calls a function of the user's, which may have any effect.
    pub fn calls_user_function(&self) -> bool {
        self.any(&mut |expr| {
            matches!(&expr.kind, ExprKind::Call(Function { definition: Definition::User(_), .. }, _))
        })
    }

    /// Whether it is a call whose text is JSON already, which the functions that make JSON embed as it is.
    pub fn builds_json(&self) -> bool {
        matches!(self.as_call(), Some(("$JSON" | "JSON" | "JSON_OBJECT" | "JSON_ARRAY", _)))
    }

    /// Replaces constant parts by their values. A part that fails is kept, since no row may reach it.
    #[must_use]
    pub fn fold(&self, session: &SessionContext) -> Self {
        let folded = self.map_arguments(|argument| argument.fold(session));
        let ExprKind::Call(Function { definition: Definition::Builtin(builtin), .. }, arguments) =
            &folded.kind
        else {
            return folded;
        };
        if builtin.volatile || arguments.iter().any(|argument| argument.as_literal().is_none()) {
            return folded;
        }
        match Evaluator::constant(&folded, session) {
            Ok(value) => {
                let data_type = folded.data_type.with_nullable(folded.data_type.nullable || value.is_null());
                Self { kind: ExprKind::Literal(value), data_type }
            }
            Err(_) => folded,
        }
    }

    /// The value of an expression that reads no column.
    pub fn evaluate_constant(&self, session: &SessionContext) -> Result<Value> {
        if !self.columns().is_empty() {
            bail!(Invalid, "expected a constant, not an expression that reads a column");
        }
        Evaluator::constant(self, session)
    }
}
