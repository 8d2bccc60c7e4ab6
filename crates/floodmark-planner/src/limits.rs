//! Bounds on what a script may ask of the planner, so that none can exhaust the stack or the memory.

use floodmark_expr::Expr;

use crate::exprs::has_more_terms;
use crate::problems::{At, Problems, Result, both, invalid};
use crate::settings::{MAX_DEPTH, MAX_PLAN_SIZE, MAX_SCRIPT_SIZE};
use crate::{Settings, Span};

/// The highest value of `floodmark.sql.max-depth`. [`STACK_BYTES`] is enough for it in a debug build.
const HIGHEST_DEPTH: usize = 2_000;

/// The stack of the thread that plans. Only the part in use takes memory.
pub(crate) const STACK_BYTES: usize = 128 << 20;

/// How many terms an expression may have for each operator that a query may have.
const TERMS_PER_OPERATOR: usize = 20;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    script_bytes: usize,
    depth: usize,
    plan_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { script_bytes: 2 << 20, depth: 500, plan_size: 10_000 }
    }
}

impl Limits {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let (options, default) = (settings.options(), Self::default());
        let depth = options.parsed(MAX_DEPTH, &format!("a number from 1 to {HIGHEST_DEPTH}"), |text| {
            text.parse().ok().filter(|depth| (1..=HIGHEST_DEPTH).contains(depth))
        });
        let script_bytes = options.size_bytes(MAX_SCRIPT_SIZE).at(settings.span(MAX_SCRIPT_SIZE));
        let plan_size = options.number(MAX_PLAN_SIZE).at(settings.span(MAX_PLAN_SIZE));
        let (depth, (script_bytes, plan_size)) =
            both(depth.at(settings.span(MAX_DEPTH)), both(script_bytes, plan_size))?;
        Ok(Self {
            script_bytes: script_bytes.unwrap_or(default.script_bytes),
            depth: depth.unwrap_or(default.depth),
            plan_size: plan_size.unwrap_or(default.plan_size),
        })
    }

    pub(crate) fn check_script(&self, bytes: usize) -> Result<()> {
        let limit = self.script_bytes;
        if bytes <= limit {
            return Ok(());
        }
        Err(invalid(None, format!("the script has {bytes} bytes, over the limit of {limit} bytes"))
            .help(format!("raise the limit with --set {MAX_SCRIPT_SIZE}={}mb", bytes.div_ceil(1 << 20))))
    }

    pub(crate) fn check_depth(&self, depth: usize, span: Span) -> Result<()> {
        if depth <= self.depth {
            return Ok(());
        }
        let message = format!("the SQL is nested deeper than the limit of {} levels", self.depth);
        Err(invalid(span, message).help(format!(
            "simplify it, or raise the limit (up to {HIGHEST_DEPTH}) with SET '{MAX_DEPTH}' = '{HIGHEST_DEPTH}'"
        )))
    }

    /// `what` is a plural, such as "operators".
    pub(crate) fn check_plan_size(&self, count: usize, what: &str, span: Span) -> Result<()> {
        if count <= self.plan_size { Ok(()) } else { Err(self.too_large(self.plan_size, what, span)) }
    }

    /// Some calls repeat an argument, so an expression can be far larger than its text.
    pub(crate) fn check_terms(&self, expr: &Expr, span: Span) -> Result<()> {
        let limit = self.plan_size.saturating_mul(TERMS_PER_OPERATOR);
        if has_more_terms(expr, limit) {
            return Err(self.too_large(limit, "terms in an expression", span));
        }
        Ok(())
    }

    fn too_large(&self, limit: usize, what: &str, span: Span) -> Problems {
        let raised = self.plan_size.saturating_mul(10);
        invalid(span, format!("the query expands to more than the limit of {limit} {what}"))
            .help(format!("simplify it, or raise the limit with SET '{MAX_PLAN_SIZE}' = '{raised}'"))
    }
}
