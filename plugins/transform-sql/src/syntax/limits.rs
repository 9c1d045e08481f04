//! Bounds on a query's size. Planning and evaluation recurse, so these keep both within their stacks.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, Select, SetExpr, TableFactor, Visit, Visitor};
use frazil_core::{Error, Result};

pub const MAX_QUERY_BYTES: usize = 2 << 20;
const MAX_DEPTH: usize = 256;
/// Tables, joins and `SELECT`s together.
const MAX_PARTS: usize = 2000;
/// Only the pages that are used take memory.
pub const DEEP_STACK_BYTES: usize = 256 << 20;

pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(Error::other)?.join().unwrap_or_else(|_| Err(Error::other("the query panicked")))
    })
}

pub fn check(query: &Query) -> Result<()> {
    query.visit(&mut Size::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Size {
    depth: usize,
    parts: usize,
}

impl Size {
    fn add(&mut self, parts: usize) -> ControlFlow<Error> {
        self.parts += parts;
        if self.parts > MAX_PARTS {
            return ControlFlow::Break(Error::config(format!(
                "a query may have at most {MAX_PARTS} tables and subqueries"
            )));
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Size {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let sides = std::iter::successors(Some(&query.body), |body| match &***body {
            SetExpr::SetOperation { left, .. } => Some(left),
            _ => None,
        });
        self.add(sides.count())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        self.add(select.lateral_views.len())
    }

    fn pre_visit_table_factor(&mut self, _table: &TableFactor) -> ControlFlow<Error> {
        self.add(1)
    }

    fn pre_visit_expr(&mut self, _expr: &Expr) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let error = Error::config(format!("an expression may nest at most {MAX_DEPTH} deep"));
            return ControlFlow::Break(error.hint("write a long chain of OR as IN (...)"));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _expr: &Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}
