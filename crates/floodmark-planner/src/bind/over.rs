//! Binds functions with OVER.

use floodmark_expr::{DataType, Expr};

use super::aggregate_call::with_embedded_json;
use super::expression::ExprBinder;
use super::frame::{NEEDS_BATCH_MODE, may_be_empty};
use super::pending::{AggregateCall, OrderBy, OverWindow, Pending, place_ordering};
use super::select::Stage;
use crate::Span;
use crate::exprs::{bigint, call, index_or_push};
use crate::plan::OverFrame;
use crate::problems::{At, Result, all, both, invalid, unsupported};
use crate::rel::{Extension, Op};
use crate::syntax::ast;

impl<'a> ExprBinder<'a> {
    pub(super) fn over(
        &mut self,
        name: &str,
        function: &ast::Call,
        window: &ast::Window,
        span: Span,
    ) -> Result<Expr> {
        let needs_all_rows = matches!(name, "NTILE" | "PERCENT_RANK" | "CUME_DIST");
        let numbers_rows = needs_all_rows || matches!(name, "ROW_NUMBER" | "RANK" | "DENSE_RANK");
        let call = match name {
            _ if needs_all_rows && !self.binder.settings.is_batch() => {
                Err(unsupported(function.name.span, format!("{name} on a stream")).help(NEEDS_BATCH_MODE))
            }
            "NTILE" if function.arguments.len() == 1 && function.filter.is_none() => Ok(None),
            "NTILE" => Err(invalid(span, "NTILE takes the number of groups, and no FILTER")),
            _ if numbers_rows && function.arguments.is_empty() && function.filter.is_none() => Ok(None),
            _ if numbers_rows => Err(invalid(span, format!("{name} takes no arguments and no FILTER"))),
            "LEAD" if !self.binder.settings.is_batch() => {
                Err(unsupported(function.name.span, "LEAD on a stream")
                    .help("use LAG from the later row, MATCH_RECOGNIZE, or batch mode"))
            }
            _ if self.is_aggregate(name) => self.aggregate_call(name, function, span).map(Some),
            _ => Err(invalid(
                function.name.span,
                format!("{name} is not an aggregate function, so it takes no OVER"),
            )),
        };
        let (mut call, mut window) = both(call, self.over_window(window, span))?;
        let not_over = |pending: &Pending| !matches!(pending, Pending::Over(..));
        let over = Pending::Over(call.clone(), window.clone());
        all(over.operands().into_iter().map(|operand| self.allow(operand, "another OVER window", not_over)))?;
        if matches!(name, "LAG" | "LEAD") && self.binder.settings.is_batch() {
            // They count rows, even among those that tie.
            window.frame = OverFrame::Rows { preceding: None };
        }
        if let Some(call) = call.as_mut().filter(|_| name == "LEAD") {
            // It is LAG in the opposite order. Going by the row number reverses the ties too.
            "LAG".clone_into(&mut call.function);
            let expr = self.defer(Pending::Over(None, window.clone()), DataType::BIGINT.not_null(), span);
            window.order_by = vec![OrderBy { expr, descending: true, nulls_first: false }];
        }
        match call {
            None if name == "ROW_NUMBER" => Ok(self.defer(over, DataType::BIGINT.not_null(), span)),
            None if needs_all_rows => self.share(name, function, &window, span),
            None => self.rank(name, &window, span),
            Some(call) if call.function == "LAG" && call.arguments.len() > 1 => {
                self.lag_with_default(call, &window, span)
            }
            Some(call) if call.embeds_json() => {
                with_embedded_json(self.over_frame(call, &window, window.frame, span), span)
            }
            Some(call) if may_be_empty(window.frame) => {
                Ok(self.over_frame(call, &window, window.frame, span))
            }
            Some(call) => Ok(self.over_frame(call.for_non_empty_groups(), &window, window.frame, span)),
        }
    }

    fn over_frame(&mut self, call: AggregateCall, window: &OverWindow, frame: OverFrame, span: Span) -> Expr {
        let data_type = call.data_type.clone();
        self.defer(Pending::Over(Some(call), OverWindow { frame, ..window.clone() }), data_type, span)
    }

    /// RANK counts the rows before the current one's peers, and DENSE_RANK the changes of key.
    fn rank(&mut self, name: &str, window: &OverWindow, span: Span) -> Result<Expr> {
        let count = AggregateCall::count_of_rows();
        let so_far = OverFrame::Range { preceding_ms: None };
        if name == "DENSE_RANK" {
            let mut changes = Expr::boolean(false);
            // The constant makes the first row a change, even if its keys are NULL.
            for key in window.order_by.iter().map(|key| key.expr.clone()).chain([Expr::boolean(true)]) {
                let lag = AggregateCall::plain("LAG", vec![key.clone()], key.data_type.with_nullable(true));
                let before = self.over_frame(lag, window, OverFrame::Rows { preceding: None }, span);
                changes = call("OR", [changes, call("IS DISTINCT FROM", [before, key], span)?], span)?;
            }
            return Ok(self.over_frame(
                AggregateCall { filter: Some(changes), ..count },
                window,
                so_far,
                span,
            ));
        }
        let rows = self.over_frame(count.clone(), window, so_far, span);
        let peers = self.over_frame(count, window, OverFrame::Range { preceding_ms: Some(0) }, span);
        let rank = call("+", [call("-", [rows, peers], span)?, bigint(1)], span)?;
        Ok(Expr { data_type: DataType::BIGINT.not_null(), ..rank })
    }

    /// NTILE, PERCENT_RANK and CUME_DIST, which set a row's place against the size of its partition.
    fn share(&mut self, name: &str, function: &ast::Call, window: &OverWindow, span: Span) -> Result<Expr> {
        let mut count = |frame| self.over_frame(AggregateCall::count_of_rows(), window, frame, span);
        let all_rows = count(OverFrame::Between { is_rows: true, start: None, end: None });
        let apply =
            |operator: &str, left: &Expr, right: &Expr| call(operator, [left.clone(), right.clone()], span);
        let ratio = |part: Expr, whole: &Expr| apply("/", &part.cast(&DataType::DOUBLE).at(span)?, whole);
        let one = bigint(1);
        let (value, data_type) = match name {
            "CUME_DIST" => {
                (ratio(count(OverFrame::Range { preceding_ms: None }), &all_rows)?, DataType::DOUBLE)
            }
            "PERCENT_RANK" => {
                let others = apply("GREATEST", &apply("-", &all_rows, &one)?, &one)?;
                (ratio(apply("-", &self.rank("RANK", window, span)?, &one)?, &others)?, DataType::DOUBLE)
            }
            _ => {
                let before = apply("-", &count(OverFrame::Rows { preceding: None }), &one)?;
                let groups = self.scalar(&function.arguments[0], "NTILE")?;
                let groups =
                    Some(self.count(&groups, "the argument of NTILE", span)?).filter(|groups| *groups > 0);
                let groups =
                    bigint(groups.ok_or_else(|| invalid(span, "the argument of NTILE must be above zero"))?
                        as i64);
                // The first groups have one row more than the others.
                let size = apply("/", &all_rows, &groups)?;
                let larger_groups = apply("-", &all_rows, &apply("*", &size, &groups)?)?;
                let among_larger = apply("/", &before, &apply("+", &size, &one)?)?;
                let among_others =
                    apply("/", &apply("-", &before, &larger_groups)?, &apply("GREATEST", &size, &one)?)?;
                (apply("+", &apply("GREATEST", &among_larger, &among_others)?, &one)?, DataType::BIGINT)
            }
        };
        Ok(Expr { data_type: data_type.not_null(), ..value })
    }

    /// LAG whose default is its second argument, since it reads the current row.
    fn lag_with_default(&mut self, mut lag: AggregateCall, window: &OverWindow, span: Span) -> Result<Expr> {
        let default = lag.arguments.split_off(1);
        let has_row = AggregateCall {
            arguments: vec![Expr::boolean(true)],
            data_type: DataType::BOOLEAN,
            ..lag.clone()
        };
        let branch = [has_row, lag].map(|lag| self.over_frame(lag, window, window.frame, span));
        call("CASE", [branch.to_vec(), default].concat(), span)
    }

    /// The window with those that it builds on, itself first.
    fn window_chain<'w>(&self, window: &'w ast::Window) -> Result<Vec<&'w ast::Window>>
    where
        'a: 'w,
    {
        let mut chain = vec![window];
        while let Some(base) = chain.last().and_then(|window| window.base.as_ref()) {
            let Some((_, definition)) = self.windows.iter().find(|(name, _)| name.text == base.text) else {
                return Err(invalid(base.span, format!("there is no window `{}`", base.text))
                    .help(format!("define it with WINDOW {} AS (PARTITION BY ... ORDER BY ...)", base.text))
                    .suggest(
                        &base.text,
                        "windows",
                        self.windows.iter().map(|(name, _)| name.text.as_str()),
                    ));
            };
            if chain.len() > self.windows.len() {
                return Err(invalid(base.span, format!("the window `{}` is defined by itself", base.text)));
            }
            chain.push(definition);
        }
        Ok(chain)
    }

    fn over_window(&mut self, window: &ast::Window, span: Span) -> Result<OverWindow> {
        let chain = self.window_chain(window)?;
        let partitions: Vec<_> =
            chain.iter().map(|part| &part.partition_by[..]).filter(|keys| !keys.is_empty()).collect();
        let orders: Vec<_> =
            chain.iter().map(|part| &part.order_by[..]).filter(|keys| !keys.is_empty()).collect();
        let frames: Vec<_> = chain.iter().filter_map(|part| part.frame.as_ref()).collect();
        if partitions.len() > 1 || orders.len() > 1 || frames.len() > 1 {
            return Err(invalid(span, "a window cannot repeat a clause of the window that it builds on"));
        }
        // A definition in the WINDOW clause could otherwise use itself without end.
        let windows = std::mem::take(&mut self.windows);
        let partition_by = self.bind_all(partitions.first().copied().unwrap_or_default());
        let order_by = all(orders.iter().copied().flatten().map(|key| self.order_by(key)));
        let frame = self.frame(frames.first().copied(), order_by.as_deref().unwrap_or_default());
        self.windows = windows;
        let ((partition_by, order_by), frame) = both(both(partition_by, order_by), frame)?;
        Ok(OverWindow { partition_by, order_by, frame })
    }
}

impl Stage<'_> {
    /// Adds the operators for the OVER functions in `exprs`: one for all the aggregates of a window.
    pub(super) fn add_over_windows<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<()> {
        let terms = self.terms;
        let mut operators = Vec::new();
        let mut members: Vec<Vec<(usize, Option<AggregateCall>)>> = Vec::new();
        for index in exprs.into_iter().flat_map(|expr| terms.pending_in(expr)) {
            if let (over @ Pending::Over(call, window), _) = &terms.pending[index] {
                let inner = over.operands().into_iter().flat_map(|operand| terms.pending_in(operand));
                let inner: Vec<_> = inner.map(|inner| &terms.pending[inner].0).collect();
                let reads_over = inner.iter().any(|inner| matches!(inner, Pending::Over(..)));
                let reads_row_number = inner.iter().any(|inner| matches!(inner, Pending::Over(None, _)));
                // Row numbers come as late as they can, where a filter on them is seen as a Top-N.
                let turn = (reads_row_number, call.is_none(), reads_over);
                let operator = index_or_push(&mut operators, (turn, window));
                members.resize(operators.len(), Vec::new());
                members[operator].push((index, call.clone()));
            }
        }
        let mut operators: Vec<_> = operators.into_iter().zip(members).collect();
        operators.sort_by_key(|((turn, _), _)| *turn);
        operators.into_iter().try_for_each(|((_, window), members)| self.add_over(window.clone(), members))
    }

    fn add_over(
        &mut self,
        mut window: OverWindow,
        mut members: Vec<(usize, Option<AggregateCall>)>,
    ) -> Result<()> {
        let span = self.terms.pending[members[0].0].1;
        let keys = window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr));
        let operands = members.iter_mut().flat_map(|(_, call)| call).flat_map(AggregateCall::operands_mut);
        self.resolve_each(keys.chain(operands), span)?;
        let mut input = Extension::new(&self.rel);
        let ordering = place_ordering(&window.partition_by, &window.order_by, &mut input);
        let mut aggregates = Vec::new();
        let mut place = |call: AggregateCall| index_or_push(&mut aggregates, call.place(&mut input));
        let offsets: Vec<_> =
            members.into_iter().map(|(index, call)| (index, call.map_or(0, &mut place))).collect();
        let input = input.finish(span);
        let rel = if aggregates.is_empty() {
            input.row_number(ordering, span)
        } else {
            let added = aggregates.iter().map(|aggregate| input.aggregate_field(aggregate)).collect();
            input.then(Op::Over { window: ordering, frame: window.frame, aggregates }, added, span)
        };
        self.resolved
            .extend(offsets.into_iter().map(|(index, offset)| (index, rel.column(input.width() + offset))));
        self.advance(rel)
    }
}
