//! What a job picks up on its way through a web page, a chat or a word processor.

pub(crate) const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];
pub(crate) const HAS_CURLY_QUOTES: &str = "this line has curly quotes, as word processors write them";

pub(crate) const FENCE: &str = "```";
pub(crate) const HAS_FENCE: &str = "this line opens a Markdown code block";
pub(crate) const REMOVE_FENCES: &str = "remove the lines that start with three backticks";

/// White space, a byte order mark or a zero-width space.
pub(crate) fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}')
}
