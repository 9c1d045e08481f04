//! Finds the tables that a statement names. The plugin `transform-sql` does the real parsing.

use frazil_core::{Error, Result};
use sqlparser::ast::Ident;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

const MAX_BYTES: usize = 256 << 10;
const CLAUSES_AFTER_FROM: [Keyword; 9] = [
    Keyword::WHERE,
    Keyword::GROUP,
    Keyword::HAVING,
    Keyword::WINDOW,
    Keyword::ORDER,
    Keyword::LIMIT,
    Keyword::UNION,
    Keyword::EXCEPT,
    Keyword::INTERSECT,
];

/// One `SELECT`, cut at the names of the tables that it reads.
pub struct Query(Vec<Piece>);

enum Piece {
    Text(String),
    /// The parts of a dotted name.
    Table(Vec<String>),
}

/// A pipeline's statement.
pub struct Insert {
    pub output: String,
    pub inputs: Vec<String>,
    pub query: String,
}

/// The clause that is open at one depth of brackets.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    /// No query: a `FROM` here is that of `EXTRACT` or `TRIM`.
    None,
    Select,
    From,
}

impl Insert {
    pub fn parse(sql: &str) -> Result<Self> {
        let tokens = Tokens::new(sql)?;
        let starts_well = tokens.keyword(0) == Keyword::INSERT && tokens.keyword(1) == Keyword::INTO;
        let (Some(Token::Word(output)), true) = (tokens.get(2), starts_well) else {
            return Err(Error::config("a pipeline is written as INSERT INTO stream SELECT ... FROM stream"));
        };
        let mut inputs = Vec::new();
        let query = tokens.query(3)?.render(|parts| {
            let name = parts.join(".");
            inputs.extend((!inputs.contains(&name)).then(|| name.clone()));
            Ok(name)
        })?;
        match inputs.is_empty() {
            true => Err(Error::config("the pipeline reads no stream")),
            false => Ok(Self { output: unquoted(output), inputs, query }),
        }
    }
}

impl Query {
    pub fn parse(sql: &str) -> Result<Self> {
        Tokens::new(sql)?.query(0)
    }

    /// The names that its `WITH` defines.
    pub fn own_names(sql: &str) -> Result<Vec<String>> {
        Ok(Tokens::new(sql)?.own_names())
    }

    /// The text, with each table under the name that `rename` gives it.
    pub fn render(&self, mut rename: impl FnMut(&[String]) -> Result<String>) -> Result<String> {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Table(parts) => rename(parts).map(|name| Ident::with_quote('`', name).to_string()),
        };
        self.0.iter().map(piece).collect()
    }
}

/// Each token, with the blanks and comments before it.
struct Tokens(Vec<(String, Token)>);

impl Tokens {
    fn new(sql: &str) -> Result<Self> {
        if sql.len() > MAX_BYTES {
            return Err(Error::config(format!("a statement has at most {MAX_BYTES} bytes")));
        }
        let mut tokenizer = Tokenizer::new(&GenericDialect, sql.trim_start_matches('\u{feff}')).with_unescape(false);
        let (mut tokens, mut blanks) = (Vec::new(), String::new());
        for token in tokenizer.tokenize().map_err(Error::config)? {
            match token {
                Token::Whitespace(blank) => blanks += &blank.to_string(),
                token => tokens.push((std::mem::take(&mut blanks), token)),
            }
        }
        while tokens.pop_if(|(_, token)| *token == Token::SemiColon).is_some() {}
        Ok(Self(tokens))
    }

    fn get(&self, index: usize) -> Option<&Token> {
        self.0.get(index).map(|(_, token)| token)
    }

    fn keyword(&self, index: usize) -> Keyword {
        match self.get(index) {
            Some(Token::Word(word)) => word.keyword,
            _ => Keyword::NoKeyword,
        }
    }

    /// The dotted name that begins here, and the index after it.
    fn name(&self, mut index: usize) -> (Vec<String>, usize) {
        let mut parts = Vec::new();
        while let Some(Token::Word(word)) = self.get(index) {
            parts.push(unquoted(word));
            index += 1;
            if self.get(index) != Some(&Token::Period) {
                break;
            }
            index += 1;
        }
        (parts, index)
    }

    /// The names that `WITH` defines.
    fn own_names(&self) -> Vec<String> {
        let defines = |at: &usize| self.keyword(at + 1) == Keyword::AS && self.get(at + 2) == Some(&Token::LParen);
        (0..self.0.len()).filter(defines).flat_map(|at| self.name(at).0).collect()
    }

    fn query(&self, mut index: usize) -> Result<Query> {
        let is_query = matches!(self.keyword(index), Keyword::SELECT | Keyword::WITH);
        if !is_query || self.0.iter().any(|(_, token)| *token == Token::SemiColon) {
            return Err(Error::config("expected one query, which begins with SELECT or WITH"));
        }
        let own_names = self.own_names();
        let (mut pieces, mut outer, mut clause, mut wants_table) = (Vec::new(), Vec::new(), Clause::None, false);
        while let Some((blanks, token)) = self.0.get(index) {
            pieces.push(Piece::Text(blanks.clone()));
            let keyword = self.keyword(index);
            if std::mem::take(&mut wants_table) && keyword != Keyword::LATERAL {
                let (parts, end) = self.name(index);
                let is_own = |name: &String| own_names.iter().any(|own| own.eq_ignore_ascii_case(name));
                if !parts.iter().all(is_own) && self.get(end) != Some(&Token::LParen) {
                    pieces.push(Piece::Table(parts));
                    index = end;
                    continue;
                }
            }
            match (token, keyword) {
                (Token::LParen | Token::LBracket, _) => outer.push(std::mem::replace(&mut clause, Clause::None)),
                (Token::RParen | Token::RBracket, _) => clause = outer.pop().unwrap_or(clause),
                (_, Keyword::SELECT) => clause = Clause::Select,
                (_, Keyword::FROM) if clause == Clause::None || self.keyword(index - 1) == Keyword::DISTINCT => {}
                (_, Keyword::FROM | Keyword::JOIN) => (clause, wants_table) = (Clause::From, true),
                (Token::Comma, _) => wants_table = clause == Clause::From,
                _ if clause == Clause::From && CLAUSES_AFTER_FROM.contains(&keyword) => clause = Clause::Select,
                _ => {}
            }
            pieces.push(Piece::Text(token.to_string()));
            index += 1;
        }
        Ok(Query(pieces))
    }
}

fn unquoted(word: &sqlparser::tokenizer::Word) -> String {
    match word.quote_style {
        Some(quote) => word.value.replace(&format!("{quote}{quote}"), &quote.to_string()),
        None => word.value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(sql: &str) -> String {
        Query::parse(sql).and_then(|query| query.render(|parts| Ok(parts.join("/")))).unwrap_or_else(|e| e.to_string())
    }

    #[test]
    fn only_tables_are_renamed() {
        for (sql, expected) in [
            ("SELECT 'it''s FROM x' FROM \"a\".b t, c;", "SELECT 'it''s FROM x' FROM `a/b` t, `c`"),
            ("SELECT EXTRACT(DAY FROM d) FROM a ORDER BY x, y", "SELECT EXTRACT(DAY FROM d) FROM `a` ORDER BY x, y"),
            ("WITH w AS (SELECT * FROM a) SELECT * FROM w", "WITH w AS (SELECT * FROM `a`) SELECT * FROM w"),
            ("SELECT p FROM a CROSS JOIN UNNEST(x) AS t(p)", "SELECT p FROM `a` CROSS JOIN UNNEST(x) AS t(p)"),
            ("SELECT x IS DISTINCT FROM y FROM a", "SELECT x IS DISTINCT FROM y FROM `a`"),
            ("SELECT 1 FROM a JOIN b ON x = ARRAY[y, z], c", "SELECT 1 FROM `a` JOIN `b` ON x = ARRAY[y, z], `c`"),
            ("SELECT 1; DROP TABLE a", "expected one query, which begins with SELECT or WITH"),
        ] {
            assert_eq!(marked(sql), expected);
        }
    }

    #[test]
    fn any_run_of_tokens_is_taken_or_refused() {
        let words = ["SELECT", "FROM", "JOIN", "(", ")", ",", ".", "a", "`b-c`", "'", "AS", "INSERT", "INTO", ";"];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let tail: Vec<_> = (0..random.usize(..12)).map(|_| words[random.usize(..words.len())]).collect();
            if let Ok(insert) = Insert::parse(&format!("INSERT INTO `x-y` SELECT {}", tail.join(" "))) {
                assert!(insert.output == "x-y" && insert.inputs.iter().all(|input| insert.query.contains(input)));
            }
        }
    }
}
