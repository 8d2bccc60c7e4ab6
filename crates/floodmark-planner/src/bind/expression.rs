//! Binds expressions.

use floodmark_expr::{DataType, Expr, SessionContext, Value};

use super::Binder;
use super::pending::{OUTER, OrderBy, PENDING, Pending};
use super::scope::Scope;
use crate::Span;
use crate::exprs::call;
use crate::problems::{At, Result, all, both, invalid, unsupported};
use crate::syntax::ast::{self, ExprKind, Name, Path};

/// The functions that are written without parentheses.
const BARE_FUNCTIONS: [&str; 6] =
    ["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP", "PI"];

/// Binds the expressions of one SELECT, or of one other clause.
pub(super) struct ExprBinder<'a> {
    pub(super) binder: &'a Binder<'a>,
    pub(super) scope: &'a Scope,
    /// The SELECT's own columns, for the clauses that may name them.
    pub(super) aliases: Vec<(String, Expr)>,
    /// Whether an alias wins over a column of the same name, as in ORDER BY.
    pub(super) aliases_first: bool,
    /// Whether every group that an aggregate sees has a row.
    pub(super) grouped: bool,
    pub(super) windows: &'a [(Name, ast::Window)],
    /// The pattern's variables, in MATCH_RECOGNIZE.
    pub(super) variables: &'a [String],
    /// The columns that hold JSON which a function has built.
    pub(super) json_columns: Vec<usize>,
    /// The type of MATCH_ROWTIME().
    pub(super) match_time_type: DataType,
    pub(super) pending: Vec<(Pending, Span)>,
    /// Where each column is named.
    pub(super) references: Vec<(usize, Span)>,
}

impl<'a> ExprBinder<'a> {
    pub(super) fn new(binder: &'a Binder<'a>, scope: &'a Scope) -> Self {
        Self {
            binder,
            scope,
            aliases: Vec::new(),
            aliases_first: false,
            grouped: false,
            windows: &[],
            variables: &[],
            json_columns: Vec::new(),
            match_time_type: DataType::NULL,
            pending: Vec::new(),
            references: Vec::new(),
        }
    }

    pub(super) fn bind(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let span = expr.span;
        let bound = match &expr.kind {
            ExprKind::Name(path) => self.name(path)?,
            ExprKind::Literal(literal) => literal.clone(),
            ExprKind::Operator(name, arguments) => {
                let arguments = self.bind_all(arguments)?;
                self.operator(name, arguments, span)?
            }
            ExprKind::Call(function) => self.function(function, span)?,
            ExprKind::Cast { value, target, or_null: true } => self.bind(value)?.try_cast(target).at(span)?,
            ExprKind::Cast { value, target, or_null: false } => cast(self.bind(value)?, target).at(span)?,
            ExprKind::Switch { operand, branches, otherwise } => {
                self.switch(operand, branches, otherwise.as_deref(), span)?
            }
            ExprKind::Scalar(query) => self.scalar_subquery(query, span)?,
            ExprKind::Exists(query) => self.exists(query, span)?,
            ExprKind::Any(value, comparison, query) => {
                self.in_subquery(value, comparison, false, query, span)?
            }
            ExprKind::AnyFails(value, comparison, query) => {
                self.in_subquery(value, comparison, true, query, span)?
            }
        };
        self.binder.limits.check_terms(&bound, span)?;
        Ok(self.with_text(bound, expr))
    }

    /// Lets the errors of a call name it as the script does.
    fn with_text(&self, bound: Expr, expr: &ast::Expr) -> Expr {
        let operands = match &expr.kind {
            ExprKind::Operator(_, operands) => operands.as_slice(),
            ExprKind::Call(function) => &function.arguments,
            ExprKind::Cast { .. } => &[],
            _ => return bound,
        };
        let text = |expr: &ast::Expr| self.binder.text.get(expr.span);
        let operand = operands.iter().find(|operand| !matches!(operand.kind, ExprKind::Literal(_)));
        match text(expr) {
            Some(call) => bound.written_as(call, operand.or(operands.first()).and_then(text)),
            None => bound,
        }
    }

    pub(super) fn bind_all(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        all(exprs.iter().map(|expr| self.bind(expr)))
    }

    /// An expression that needs no operator of its own. `place` completes "not allowed in ...".
    pub(super) fn scalar(&mut self, expr: &ast::Expr, place: &str) -> Result<Expr> {
        let bound = self.bind(expr)?;
        self.allow(&bound, place, |_| false)?;
        Ok(bound)
    }

    pub(super) fn condition(&mut self, expr: &ast::Expr, clause: &str) -> Result<Expr> {
        let bound = self.bind(expr)?;
        if bound.data_type.is_boolean() || bound.data_type.is_null() {
            return bound.cast(&DataType::BOOLEAN).at(expr.span);
        }
        Err(invalid(expr.span, format!("{clause} needs a BOOLEAN, but this is {}", bound.data_type.kind)))
    }

    pub(super) fn order_by(&mut self, key: &ast::OrderKey) -> Result<OrderBy> {
        Ok(OrderBy { expr: self.bind(&key.expr)?, descending: key.descending, nulls_first: key.nulls_first })
    }

    /// The value of an expression that has to be constant. `what` names it.
    pub(super) fn constant(&self, expr: &Expr, what: &str, span: Span) -> Result<Value> {
        if !expr.columns().is_empty() || !expr.is_deterministic() || expr.calls_user_function() {
            return Err(invalid(span, format!("{what} must be a constant")));
        }
        expr.evaluate_constant(self.binder.session).at(span)
    }

    /// A constant that counts rows.
    pub(super) fn count(&self, expr: &Expr, what: &str, span: Span) -> Result<u64> {
        let count = self.constant(expr, what, span)?.as_int().filter(|_| expr.data_type.is_integer());
        let count = count.and_then(|count| u64::try_from(count).ok());
        count.ok_or_else(|| invalid(span, format!("{what} must be a whole number, 0 or more")))
    }

    /// Stands in for something that needs an operator.
    pub(super) fn defer(&mut self, pending: Pending, data_type: DataType, span: Span) -> Expr {
        self.pending.push((pending, span));
        Expr::column(PENDING + self.pending.len() - 1, data_type)
    }

    /// What `expr` stands in for, if it is a stand-in.
    pub(super) fn deferred(&self, expr: &Expr) -> Option<&(Pending, Span)> {
        self.pending.get(expr.as_column()?.checked_sub(PENDING)?)
    }

    /// The indexes of everything pending in `expr`, at any depth, inner ones first.
    pub(super) fn pending_in(&self, expr: &Expr) -> Vec<usize> {
        let mut found = Vec::new();
        for index in expr.columns().into_iter().filter_map(|column| column.checked_sub(PENDING)) {
            found.extend(
                self.pending[index].0.operands().into_iter().flat_map(|operand| self.pending_in(operand)),
            );
            found.push(index);
        }
        found
    }

    /// Refuses what is pending in `expr` unless it is `allowed`.
    pub(super) fn allow(&self, expr: &Expr, place: &str, allowed: impl Fn(&Pending) -> bool) -> Result<()> {
        let refused = self.pending_in(expr).into_iter().map(|index| &self.pending[index]);
        let problems = refused.filter(|(pending, _)| !allowed(pending)).map(|(pending, span)| {
            let problem = invalid(*span, format!("{} is not allowed in {place}", pending.description()));
            Err(match pending {
                Pending::Aggregate(_) if place == "WHERE" => problem.help("filter groups with HAVING"),
                Pending::Aggregate(_) | Pending::Over(..) => {
                    problem.help("compute it in a subquery, and use its column here")
                }
                Pending::Subquery(_) => unsupported(*span, format!("a subquery in {place}")),
                _ => problem,
            })
        });
        all::<()>(problems).map(drop)
    }

    fn name(&mut self, path: &Path) -> Result<Expr> {
        let parts = path.parts();
        let (mut value, used) = self.head(path, &parts)?;
        for field in &parts[used..] {
            value = call("FIELD", [value, Expr::string(&field.text)], field.span)?;
        }
        Ok(value)
    }

    /// What a path starts with, and how many of its parts that takes.
    fn head(&mut self, path: &Path, parts: &[&Name]) -> Result<(Expr, usize)> {
        let first = &parts[0].text;
        let alias = self.aliases.iter().find(|(name, _)| name == first && parts.len() == 1);
        let alias = alias.map(|(_, expr)| (expr.clone(), 1));
        if let Some(alias) = alias.clone().filter(|_| self.aliases_first) {
            return Ok(alias);
        }
        if let (Some(variable), Some(name)) =
            (self.variables.iter().position(|known| known == first), parts.get(1))
        {
            let column = self.scope.require(name)?;
            let data_type = self.scope.column(column).data_type.with_nullable(true);
            return Ok((self.defer(Pending::Variable { variable, column }, data_type, path.span()), 2));
        }
        if let Some((column, used)) = self.scope.resolve(parts)? {
            self.references.push((column, path.span()));
            return Ok((self.scope.column(column), used));
        }
        if let Some(outer) = self.binder.outer
            && let Some((column, used)) = outer.resolve(parts)?
        {
            return Ok((outer.column(column).remap_columns(|column| OUTER + column), used));
        }
        if parts.len() == 1 && BARE_FUNCTIONS.iter().any(|name| name.eq_ignore_ascii_case(first)) {
            return Ok((call(first, [], path.span())?, 1));
        }
        if alias.is_none()
            && let Some((column, fields, used)) = self.scope.resolve_field(parts)?
        {
            self.references.push((column, path.span()));
            let field = |row, name: &String| call("FIELD", [row, Expr::string(name)], path.span());
            return Ok((fields.iter().try_fold(self.scope.column(column), field)?, used));
        }
        let outer = self.binder.outer.filter(|outer| parts.len() > 1 && outer.has_table(first));
        alias.ok_or_else(|| outer.unwrap_or(self.scope).unknown(path))
    }

    fn switch(
        &mut self,
        operand: &ast::Expr,
        branches: &[(Vec<ast::Expr>, ast::Expr)],
        otherwise: Option<&ast::Expr>,
        span: Span,
    ) -> Result<Expr> {
        let operand = self.bind(operand)?;
        let mut arguments = Vec::new();
        for (values, result) in branches {
            let (bound, result) = both(self.bind_all(values), self.bind(result))?;
            let test = if bound.len() == 1 { "=" } else { "IN" };
            arguments.extend([call(test, [vec![operand.clone()], bound].concat(), values[0].span)?, result]);
        }
        arguments.extend(otherwise.map(|otherwise| self.bind(otherwise)).transpose()?);
        self.operator("CASE", arguments, span)
    }

    /// The setting for overflow can decide an operator's type, but no user's function can hide it.
    fn operator(&self, name: &str, arguments: Vec<Expr>, span: Span) -> Result<Expr> {
        let mut session = SessionContext::default();
        session.overflow = self.binder.session.overflow;
        Expr::call(name, arguments, &session).at(span)
    }

    /// A function that makes JSON embeds a column of JSON, as it would the call behind that.
    pub(super) fn arguments(&mut self, name: &str, function: &ast::Call) -> Result<Vec<Expr>> {
        let arguments = self.bind_all(&function.arguments)?;
        let embeds =
            matches!(name, "JSON_OBJECT" | "JSON_ARRAY" | "JSON_STRING" | "JSON_OBJECTAGG" | "JSON_ARRAYAGG");
        all(arguments.into_iter().map(|argument| match argument.as_column() {
            Some(column) if embeds && self.json_columns.contains(&column) => {
                call("$JSON", [argument], function.name.span)
            }
            _ => Ok(argument),
        }))
    }

    fn function(&mut self, function: &ast::Call, span: Span) -> Result<Expr> {
        let (written, session) = (&function.name, self.binder.session);
        let name = written.text.to_uppercase();
        if let Err(unknown) = self.binder.check_function(written) {
            return both(Err(unknown), self.bind_all(&function.arguments)).map(|(call, _)| call);
        }
        if self.binder.is_table_function(&name) {
            return Err(invalid(
                written.span,
                format!("{} is a table function, which gives rows", written.text),
            )
            .help(format!("join it: FROM t, LATERAL TABLE({}(...)) AS r (column, ...)", written.text)));
        }
        if let Some(window) = &function.over {
            return self.over(&name, function, window, span);
        }
        if self.is_aggregate(&name) {
            return self.aggregate(&name, function, span);
        }
        if function.distinct || function.filter.is_some() || function.ignore_nulls.is_some() {
            let message =
                format!("{name} is not an aggregate, so it takes no DISTINCT, FILTER or NULLS clause");
            return Err(invalid(span, message));
        }
        if let Some(bound) = self.group_window(&name, &function.arguments, span)? {
            return Ok(bound);
        }
        if let Some(bound) = self.navigation(&name, &function.arguments, span)? {
            return Ok(bound);
        }
        let arguments = self.arguments(&name, function);
        match name.as_str() {
            "GROUPING" | "GROUPING_ID" => {
                Ok(self.defer(Pending::Grouping(arguments?), DataType::BIGINT.not_null(), span))
            }
            "GROUP_ID" | "CURRENT_DATABASE" if !function.arguments.is_empty() => {
                Err(invalid(span, format!("{name} takes no arguments")))
            }
            "GROUP_ID" => Ok(self.defer(Pending::GroupId, DataType::BIGINT.not_null(), span)),
            "CURRENT_DATABASE" => Ok(Expr::literal(self.binder.catalog.current().1.into(), DataType::STRING)),
            "ROW_NUMBER" | "RANK" | "DENSE_RANK" | "NTILE" | "PERCENT_RANK" | "CUME_DIST" => {
                Err(invalid(span, format!("{name} needs an OVER clause"))
                    .help(format!("write {name}() OVER (PARTITION BY ... ORDER BY ...)")))
            }
            _ => Expr::call(&written.text, arguments?, session).at(span),
        }
    }
}

/// Casting a time attribute to its own type is Flink's way to make it a plain timestamp.
fn cast(value: Expr, target: &DataType) -> floodmark_base::Result<Expr> {
    if value.as_column().is_none() || !target.is_timestamp() || value.data_type.kind != target.kind {
        return value.cast(target);
    }
    // Unlike CAST, TRY_CAST is never left out.
    Ok(Expr { data_type: value.data_type.clone(), ..value.try_cast(target)? })
}
