//! Why one record cannot be decoded or encoded.

use std::fmt::Display;

use crate::BadMessage;

/// How many characters of a value or a name an error shows.
const SHOWN: usize = 80;

pub(crate) type Outcome<T = ()> = Result<T, Fault>;

/// Boxed, so that an [`Outcome`] fits a register.
#[derive(Debug)]
pub(crate) struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    path: String,
    reason: String,
    new_field: bool,
}

impl Fault {
    #[cold]
    pub fn new(reason: impl Display) -> Self {
        Self(Box::new(Details { path: String::new(), reason: reason.to_string(), new_field: false }))
    }

    /// A field that inference may yet add to the schema.
    #[cold]
    pub fn new_field(reason: impl Display) -> Self {
        let mut fault = Self::new(reason);
        fault.0.new_field = true;
        fault
    }

    /// Adds what to do about it.
    #[cold]
    pub fn advising(mut self, advice: impl Display) -> Self {
        self.0.reason = format!("{}; {advice}", self.0.reason);
        self
    }

    pub fn is_new_field(&self) -> bool {
        self.0.new_field
    }

    /// Puts a field's name in front of the path.
    #[cold]
    pub fn within(self, name: impl AsRef<[u8]>) -> Self {
        self.behind(&excerpt(name.as_ref()))
    }

    /// Puts an array's index or a map's key in front of the path.
    #[cold]
    pub fn at(self, index: impl Display) -> Self {
        self.behind(&format!("[{index}]"))
    }

    fn behind(mut self, step: &str) -> Self {
        let dot = if self.0.path.is_empty() || self.0.path.starts_with('[') { "" } else { "." };
        self.0.path = format!("{step}{dot}{}", self.0.path);
        self
    }

    pub fn into_message(self, index: usize) -> BadMessage {
        let Details { path, reason, .. } = *self.0;
        BadMessage { index, field: Some(path).filter(|path| !path.is_empty()), reason }
    }

    /// For a fault in something that the job itself gave.
    pub fn into_config_error(self) -> frazil_core::Error {
        let error = frazil_core::Error::config(&self.0.reason);
        if self.0.path.is_empty() { error } else { error.context(format!("column `{}`", self.0.path)) }
    }
}

/// The start of some text from a message, made safe for one line of a log.
pub(crate) fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(4 * SHOWN + 4)]);
    let mut shown = String::new();
    for (count, character) in start.chars().enumerate() {
        match character {
            _ if count == SHOWN => return shown + "...",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}
