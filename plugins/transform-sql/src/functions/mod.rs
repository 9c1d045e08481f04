//! The functions that DataFusion lacks, or has with other rules than Flink's.

pub mod arithmetic;
pub mod casting;
mod date_patterns;
pub mod dates;
pub mod json;
mod kernel;
pub mod nested;
pub mod rewrites;
mod strings;
mod urls;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use frazil_core::schema::ColumnType;
use frazil_core::{ErrorKind, Result};
pub use kernel::Kernel;

use crate::values::Value;

type Run = for<'a> fn(&[Value<'a>]) -> Result<Value<'a>>;

/// A function with fixed types. Its signature reads `name|other_name(type, optional_type?, repeated_type*) type`,
/// where `any` takes a value as it is. A null argument gives null, unless the signature ends in `!`.
pub struct Function(&'static str, Run);

impl Function {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        [strings::FUNCTIONS, dates::FUNCTIONS, json::FUNCTIONS, urls::FUNCTIONS].into_iter().flatten()
    }

    fn parts(&self) -> (&'static str, &'static str, &'static str) {
        let (names, rest) = self.0.split_once('(').unwrap_or_default();
        let (parameters, returns) = rest.split_once(") ").unwrap_or_default();
        (names, parameters, returns)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.parts().0.split('|')
    }

    pub fn usage(&self) -> String {
        self.parts().1.to_uppercase()
    }

    /// The type to cast each of so many arguments to; none if it does not take that many.
    pub fn parameters(&self, count: usize) -> Option<Vec<Option<ColumnType>>> {
        let declared: Vec<_> = self.parts().1.split(", ").filter(|name| !name.is_empty()).collect();
        let required = declared.iter().filter(|name| !name.ends_with(['?', '*'])).count();
        let repeated = declared.last().filter(|name| name.ends_with('*'));
        let parameter =
            |index| declared.get(index).or(repeated).map(|name| name.trim_end_matches(['?', '*']).parse().ok());
        (0..count).map(parameter).collect::<Option<_>>().filter(|_| count >= required)
    }

    /// Tries the function on its constant texts, so that a faulty pattern, path, unit or zone fails the query and not
    /// each of its records.
    pub fn check(&self, constants: Vec<Option<String>>) -> Result<()> {
        const SAMPLE: &str = "1999-01-01";
        let kinds = self.parameters(constants.len()).unwrap_or_default();
        let samples = constants.into_iter().zip(kinds).map(|(constant, kind)| match kind {
            Some(ColumnType::String) => constant.as_deref().unwrap_or(SAMPLE).into(),
            _ => Value::Integer(0),
        });
        match self.1(&samples.collect::<Vec<_>>()) {
            Err(error) if error.kind() == ErrorKind::Config && !error.message().contains(SAMPLE) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn kernel(&self) -> Result<Kernel> {
        let (run, returns) = (self.1, self.parts().2);
        let (name, takes_nulls) = (self.names().next().unwrap_or_default(), returns.ends_with('!'));
        Ok(Kernel::of_values(name, &returns.trim_end_matches('!').parse()?, move |arguments| {
            if takes_nulls || !arguments.iter().any(Value::is_null) { run(arguments) } else { Ok(Value::Null) }
        }))
    }
}

/// Patterns in their compiled form. They may come from data, so only so many are kept.
struct Compiled<T>(RefCell<HashMap<String, Rc<T>>>);

impl<T> Compiled<T> {
    const MAX_KEPT: usize = 256;

    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(&self, pattern: &str, compile: impl FnOnce(&str) -> Result<T>) -> Result<Rc<T>> {
        let mut kept = self.0.borrow_mut();
        if let Some(compiled) = kept.get(pattern) {
            return Ok(compiled.clone());
        }
        if kept.len() >= Self::MAX_KEPT {
            kept.clear();
        }
        let compiled = Rc::new(compile(pattern)?);
        kept.insert(pattern.to_owned(), compiled.clone());
        Ok(compiled)
    }
}
