//! Binds functions with OVER.

use floodmark_expr::{DataType, Expr};

use super::expression::ExprBinder;
use super::pending::{AggregateCall, OrderBy, OverWindow, Pending, place_ordering};
use super::select::Stage;
use crate::Span;
use crate::exprs::{bigint, call, index_or_push};
use crate::plan::OverFrame;
use crate::problems::{Result, all, both, invalid, unsupported};
use crate::rel::{Extension, Op};
use crate::syntax::ast::{self, Frame, FrameStart};

impl<'a> ExprBinder<'a> {
    pub(super) fn over(
        &mut self,
        name: &str,
        function: &ast::Call,
        window: &ast::Window,
        span: Span,
    ) -> Result<Expr> {
        let numbers_rows = matches!(name, "ROW_NUMBER" | "RANK" | "DENSE_RANK");
        let call = match name {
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
            None => self.rank(name, &window, span),
            Some(call) if call.function == "LAG" && call.arguments.len() > 1 => {
                self.lag_with_default(call, &window, span)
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
        let frame = self.frame(frames.first().copied());
        self.windows = windows;
        let ((partition_by, order_by), frame) = both(both(partition_by, order_by), frame)?;
        Ok(OverWindow { partition_by, order_by, frame })
    }

    fn frame(&mut self, frame: Option<&Frame>) -> Result<OverFrame> {
        let Some(Frame { rows, start }) = frame else { return Ok(OverFrame::Range { preceding_ms: None }) };
        Ok(match (rows, start) {
            (true, FrameStart::Unbounded) => OverFrame::Rows { preceding: None },
            (true, FrameStart::CurrentRow) => OverFrame::Rows { preceding: Some(0) },
            (true, FrameStart::Preceding(count)) => {
                let bound = self.scalar(count, "a frame")?;
                OverFrame::Rows {
                    preceding: Some(self.count(&bound, "the start of a ROWS frame", count.span)?),
                }
            }
            (false, FrameStart::Unbounded) => OverFrame::Range { preceding_ms: None },
            (false, FrameStart::CurrentRow) => OverFrame::Range { preceding_ms: Some(0) },
            (false, FrameStart::Preceding(length)) => {
                match self.duration_ms(length, "the start of a RANGE frame")? {
                    ..0 => return Err(invalid(length.span, "the start of a RANGE frame cannot be negative")),
                    length_ms => OverFrame::Range { preceding_ms: Some(length_ms) },
                }
            }
        })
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
