//! The characters of a file: blanks, comments, words and quoted text.

use frazil_core::{Error, Result};

use super::Place;
use crate::pasted::{self, CURLY_QUOTES};

const RESERVED: &str = "$\"{}[]:=,#`^?!@*&\\";
const TRIPLE_QUOTE: &str = "\"\"\"";

pub(super) struct Scanner<'a> {
    rest: &'a str,
    at: Place,
}

fn is_blank(character: char) -> bool {
    character != '\n' && crate::pasted::is_space(character)
}

impl<'a> Scanner<'a> {
    /// Lines of `text` end in `\n` alone.
    pub(super) fn new(text: &'a str, file: &str) -> Self {
        Self { rest: text, at: Place { file: file.into(), line: 1 } }
    }

    pub(super) fn place(&self) -> Place {
        self.at.clone()
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.rest.starts_with(token);
        if found {
            self.take(token.len());
        }
        found
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.at.line += taken.matches('\n').count();
        taken
    }

    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(ends).unwrap_or(self.rest.len()))
    }

    /// Takes the white space up to the end of the line.
    pub(super) fn blanks(&mut self) -> &'a str {
        self.take_until(|character| !is_blank(character))
    }

    /// Skips white space, comments and line ends; says whether a line ended.
    pub(super) fn skip_lines(&mut self) -> bool {
        let line = self.at.line;
        loop {
            self.blanks();
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.take_until(|character| character == '\n');
            }
            if !self.eat("\n") {
                return self.at.line > line;
            }
        }
    }

    /// Takes the keyword `include` if a file name follows, since an option may have that name too.
    pub(super) fn eat_include(&mut self) -> bool {
        let follows =
            |rest: &str| ["\"", "file(", "required(", "url(", "classpath("].iter().any(|s| rest.starts_with(s));
        self.rest.strip_prefix("include").is_some_and(|rest| rest.starts_with(is_blank) && follows(rest.trim_start()))
            && self.eat("include")
    }

    /// Takes unquoted text, which may be empty.
    pub(super) fn word(&mut self) -> Result<&'a str> {
        let ends = |&(index, character): &(usize, char)| {
            RESERVED.contains(character)
                || character == '\n'
                || is_blank(character)
                || ["//", "+="].iter().any(|token| self.rest[index..].starts_with(token))
        };
        let word = self.take(self.rest.char_indices().find(ends).map_or(self.rest.len(), |(index, _)| index));
        if word.starts_with(CURLY_QUOTES) { Err(self.curly_quotes()) } else { Ok(word) }
    }

    fn curly_quotes(&self) -> Error {
        self.at.error(pasted::HAS_CURLY_QUOTES).hint("replace them with \"")
    }

    /// Takes quoted text, if it comes next.
    pub(super) fn quoted(&mut self) -> Result<Option<String>> {
        if self.eat(TRIPLE_QUOTE) {
            let unclosed = || self.at.error("the \"\"\" on this line is never closed");
            let end = self.rest.find(TRIPLE_QUOTE).ok_or_else(unclosed)?;
            // Of four or more quotes, the last three close.
            let quotes = self.rest[end..].bytes().take_while(|byte| *byte == b'"').count();
            let text = self.take(end + quotes - TRIPLE_QUOTE.len());
            self.eat(TRIPLE_QUOTE);
            return Ok(Some(text.to_owned()));
        }
        if self.peek() != Some('"') {
            return Ok(None);
        }
        let mut escaped = false;
        let closing = self.rest.bytes().skip(1).take_while(|byte| *byte != b'\n').position(|byte| {
            let closes = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            closes
        });
        let Some(length) = closing else {
            if self.take_until(|character| character == '\n').contains(CURLY_QUOTES) {
                return Err(self.curly_quotes());
            }
            let unclosed = self.at.error("a quote on this line is never closed");
            return Err(unclosed.hint("close it; text of several lines goes between \"\"\" and \"\"\""));
        };
        let literal = self.take(length + 2).replace('\t', "\\t");
        serde_json::from_str(&literal).map(Some).map_err(|_| {
            let invalid = self.at.error("quoted text on this line has an unknown escape or a control character");
            invalid.hint("write a backslash as \\\\ and a control character as \\u0001, or use \"\"\" quotes")
        })
    }
}
