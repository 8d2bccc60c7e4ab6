//! Binds one SELECT, and builds its operators in SQL's order of evaluation.

use std::collections::HashMap;
use std::sync::Arc;

use floodmark_expr::{Expr, TypeKind};

use super::Binder;
use super::expression::ExprBinder;
use super::group_by::{GroupBy, always_has_key};
use super::pending::{OUTER, OrderBy, PENDING, Pending};
use super::scope::{Scope, ambiguous_window_column, check_distinct, uniquified};
use super::state_ttl::StateTtls;
use crate::Span;
use crate::exprs::{call, conjuncts, index_or_push, try_replace};
use crate::plan::SortKey;
use crate::problems::{Problems, Result, all, both, invalid};
use crate::rel::{Rel, TtlHint};
use crate::syntax::ast::{self, ExprKind, Path, SelectItem};

/// A bound expression and its place.
type Placed = (Expr, Span);

/// A query's rows before they are sorted.
pub(super) struct Unsorted {
    pub(super) rel: Arc<Rel>,
    /// How many columns are results. The others only serve ORDER BY.
    pub(super) width: usize,
    pub(super) order_by: Vec<SortKey>,
}

struct Clauses {
    filter: Option<Placed>,
    items: Vec<(String, Placed)>,
    group_by: Option<GroupBy>,
    having: Option<Placed>,
    qualify: Option<Placed>,
    order_by: Vec<(OrderBy, Span)>,
}

impl Binder<'_> {
    pub(super) fn select(&self, select: &ast::Select, order_by: &[ast::OrderKey]) -> Result<Unsorted> {
        let binder = Binder { state_ttls: StateTtls::of(select)?, ..self.clone() };
        let (rel, scope) = match &select.from {
            Some(from) => binder.table_reference(from)?,
            None => (Rel::single_row(select.span), Scope::default()),
        };
        check_distinct(select.windows.iter().map(|(name, _)| name))?;
        let mut terms = ExprBinder::new(self, &scope);
        terms.windows = &select.windows;
        terms.json_columns = (0..rel.width()).filter(|&column| rel.builds_json(column)).collect();
        terms.grouped = select.group_by.as_ref().is_some_and(|group_by| always_has_key(&group_by.groupings));
        let clauses = terms.clauses(select, order_by)?;
        let ttl_hint = select.from.as_ref().and_then(|from| binder.state_ttls.get(from));
        let stage = Stage { terms: &terms, rel, keys: None, resolved: HashMap::new(), ttl_hint };
        let rows = stage.build(clauses, select)?;
        Ok(Unsorted { rel: rows.rel.with_written_hints(binder.state_ttls.places()), ..rows })
    }
}

impl ExprBinder<'_> {
    fn clauses(&mut self, select: &ast::Select, order_by: &[ast::OrderKey]) -> Result<Clauses> {
        let filter =
            self.clause(select.filter.as_ref(), "WHERE", |pending| matches!(pending, Pending::Subquery(_)));
        let items = self.items(&select.items);
        if let Ok(items) = &items {
            self.aliases = items.iter().map(|(name, (expr, _))| (name.clone(), expr.clone())).collect();
        }
        let group_by = select.group_by.as_ref().map(|group_by| self.group_by(group_by)).transpose();
        let having =
            self.clause(select.having.as_ref(), "HAVING", |pending| !matches!(pending, Pending::Over(..)));
        // The clauses after these name the items, and would only repeat their problems.
        let ((filter, items), (group_by, having)) = both(both(filter, items), both(group_by, having))?;
        let qualify = self.clause(select.qualify.as_ref(), "QUALIFY", |_| true);
        self.aliases_first = true;
        let order_by = all(order_by.iter().map(|key| Ok((self.result_order(key)?, key.expr.span))));
        let (qualify, order_by) = both(qualify, order_by)?;
        Ok(Clauses { filter, items, group_by, having, qualify, order_by })
    }

    fn clause(
        &mut self,
        expr: Option<&ast::Expr>,
        name: &str,
        allowed: fn(&Pending) -> bool,
    ) -> Result<Option<Placed>> {
        let Some(expr) = expr else { return Ok(None) };
        let condition = self.condition(expr, name)?;
        self.allow(&condition, name, allowed)?;
        Ok(Some((condition, expr.span)))
    }

    /// A key of a query's ORDER BY, where a number counts the query's columns.
    pub(super) fn result_order(&mut self, key: &ast::OrderKey) -> Result<OrderBy> {
        let mut bound = self.order_by(key)?;
        if let ExprKind::Literal(literal) = &key.expr.kind
            && let Some(number) = literal.as_literal().and_then(|value| value.as_int())
        {
            let item =
                usize::try_from(number.saturating_sub(1)).ok().and_then(|index| self.aliases.get(index));
            let missing = || invalid(key.expr.span, format!("the query has no column number {number}"));
            bound.expr = item.ok_or_else(missing)?.1.clone();
        }
        Ok(bound)
    }

    fn items(&mut self, items: &[SelectItem]) -> Result<Vec<(String, Placed)>> {
        let mut count = 0;
        let lists = all(items.iter().map(|item| {
            let (list, span) = match item {
                SelectItem::Star(path, span) => {
                    self.binder.limits.check_plan_size(count, "columns", *span)?;
                    (self.star(path.as_ref(), *span)?, *span)
                }
                SelectItem::Expr(expr, alias) => {
                    let name = match (alias, &expr.kind) {
                        (Some(name), _) | (None, ExprKind::Name(Path { last: name, .. })) => {
                            name.text.clone()
                        }
                        _ => format!("EXPR${count}"),
                    };
                    (vec![(name, self.bind(expr)?)], expr.span)
                }
            };
            count += list.len();
            Ok(list.into_iter().map(move |(name, expr)| (name, (expr, span))))
        }))?;
        Ok(lists.into_iter().flatten().collect())
    }

    fn star(&mut self, path: Option<&Path>, span: Span) -> Result<Vec<(String, Expr)>> {
        let scope = self.scope;
        let table = path.map(|path| path.last.text.as_str());
        let Some(path) = path.filter(|path| !scope.is_table(&path.parts())) else {
            if scope.columns.is_empty() {
                return Err(invalid(span, "SELECT * needs a FROM clause"));
            }
            return all(scope.indexes(table).map(|index| match scope.name(index) {
                name if scope.columns[index].repeats_input => Err(ambiguous_window_column(name, span)),
                name => Ok((name.to_owned(), scope.column(index))),
            }));
        };
        if scope.resolve(&path.parts())?.is_none() {
            return Err(scope.unknown_table(path.parts()[0]));
        }
        let row = self.bind(&ast::Expr { kind: ExprKind::Name(path.clone()), span, depth: 1 })?;
        let TypeKind::Row(fields) = &row.data_type.kind else {
            return Err(invalid(span, format!("`{}` is {}, not a ROW", path.last.text, row.data_type.kind)));
        };
        let field =
            |name: &String| Ok((name.clone(), call("FIELD", [row.clone(), Expr::string(name)], span)?));
        all(fields.iter().map(|part| field(&part.name)))
    }
}

/// A SELECT's relation as it is built up, and where in it the bound expressions are found.
pub(super) struct Stage<'a> {
    pub(super) terms: &'a ExprBinder<'a>,
    pub(super) rel: Arc<Rel>,
    /// Once the rows are grouped: each key, and its column.
    pub(super) keys: Option<Vec<(Expr, Expr)>>,
    /// The value of each pending part whose operator has been built.
    pub(super) resolved: HashMap<usize, Expr>,
    /// For its groups, if a STATE_TTL hint names its only table.
    pub(super) ttl_hint: Option<TtlHint>,
}

impl Stage<'_> {
    pub(super) fn advance(&mut self, rel: Arc<Rel>) -> Result<()> {
        self.rel = self.terms.binder.within_limits(rel)?;
        Ok(())
    }

    fn build(mut self, clauses: Clauses, select: &ast::Select) -> Result<Unsorted> {
        let Clauses { filter, items, group_by, having, qualify, mut order_by } = clauses;
        let (names, mut items): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        self.filter(filter.as_ref())?;
        let results = items.iter().chain(&having).chain(&qualify).map(|(expr, _)| expr);
        let results: Vec<_> = results.chain(order_by.iter().map(|(key, _)| &key.expr)).collect();
        let mut pending = results.iter().flat_map(|expr| self.terms.pending_in(expr));
        let aggregates = pending.any(|index| matches!(self.terms.pending[index].0, Pending::Aggregate(_)));
        if group_by.is_some() || having.is_some() || aggregates {
            self.group(group_by.unwrap_or(GroupBy::whole(select.span)), &results)?;
        }
        self.filter(having.as_ref())?;
        self.add_over_windows(results)?;
        self.filter(qualify.as_ref())?;
        let keys = order_by.iter_mut().map(|(key, span)| (&mut key.expr, *span));
        let outputs = items.iter_mut().map(|(expr, span)| (expr, *span)).chain(keys);
        all(outputs.map(|(expr, span)| self.resolve_each([expr], span)))?;

        let mut exprs: Vec<_> = items.into_iter().map(|(expr, _)| expr).collect();
        let width = exprs.len();
        let order_by =
            all(order_by.into_iter().map(|(key, span)| match index_or_push(&mut exprs, key.expr.clone()) {
                column if select.distinct && column >= width => {
                    Err(invalid(span, "with DISTINCT, ORDER BY can only use the selected columns"))
                }
                column => Ok(key.at(column)),
            }))?;
        let hidden: Vec<_> = exprs[width..].iter().map(|expr| self.rel.name_of(expr)).collect();
        let rel = self.rel.project(exprs, uniquified(names).into_iter().chain(hidden), select.span);
        let rel = if select.distinct {
            rel.distinct(select.span).with_ttl_hints([self.ttl_hint, None])
        } else {
            rel
        };
        Ok(Unsorted { rel, width, order_by })
    }

    fn filter(&mut self, condition: Option<&Placed>) -> Result<()> {
        let Some((condition, span)) = condition else { return Ok(()) };
        let terms = self.terms;
        let has_subquery = |part: &Expr| {
            terms
                .pending_in(part)
                .into_iter()
                .any(|index| matches!(terms.pending[index].0, Pending::Subquery(_)))
        };
        let (with_subquery, mut plain): (Vec<_>, Vec<_>) =
            conjuncts(condition).into_iter().partition(has_subquery);
        self.resolve_each(&mut plain, *span)?;
        self.rel = self.rel.filter(plain, *span);
        for part in with_subquery {
            if !self.semi_join(&part)? {
                let part = self.resolve_condition(&part, *span)?;
                self.rel = self.rel.filter(vec![part], *span);
            }
        }
        Ok(())
    }

    /// Turns bound expressions into expressions over the current relation, adding joins for subqueries.
    pub(super) fn resolve_each<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
        span: Span,
    ) -> Result<()> {
        let resolve =
            |expr: &mut Expr| try_replace(expr, |part| self.resolve(part, span)).map(|new| *expr = new);
        all(exprs.into_iter().map(resolve)).map(drop)
    }

    fn resolve(&mut self, part: &Expr, span: Span) -> Result<Option<Expr>> {
        if let Some((_, column)) = self.keys.iter().flatten().find(|(key, _)| key == part) {
            return Ok(Some(column.clone()));
        }
        let Some(column) = part.as_column() else { return Ok(None) };
        if column < OUTER && self.keys.is_some() {
            return Err(self.not_grouped(column, span));
        }
        let Some((pending, span)) = self.terms.deferred(part) else { return Ok(None) };
        if let Some(value) = self.resolved.get(&(column - PENDING)) {
            return Ok(Some(value.clone()));
        }
        match pending {
            Pending::Subquery(subquery) => self.subquery_value(subquery.clone(), *span).map(Some),
            Pending::GroupWindow(_, Some(_)) => Err(invalid(*span, "this window is not in GROUP BY")
                .help("give it the same arguments as the TUMBLE, HOP or SESSION in GROUP BY")),
            Pending::GroupWindow(_, None) => Err(invalid(*span, "a window itself cannot be selected")
                .help("add _START or _END to the function's name")),
            _ => Err(invalid(*span, format!("{} needs a GROUP BY", pending.description()))),
        }
    }

    fn not_grouped(&self, column: usize, within: Span) -> Problems {
        let inside = |span: &Span| within.start <= span.start && span.end <= within.end;
        let is_operand = |span: &Span| {
            let mut aggregates =
                self.terms.pending.iter().filter(|(pending, _)| matches!(pending, Pending::Aggregate(_)));
            aggregates.any(|(_, call)| call.start <= span.start && span.end <= call.end)
        };
        let places =
            self.terms.references.iter().filter(|(named, _)| *named == column).map(|(_, span)| *span);
        let span = places.filter(inside).find(|span| !is_operand(span)).unwrap_or(within);
        let name = self.terms.scope.name(column);
        invalid(span, format!("the column `{name}` is neither grouped nor aggregated"))
            .help(format!("add it to GROUP BY, or use an aggregate such as MAX({name})"))
    }
}
