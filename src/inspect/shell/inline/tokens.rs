//! One rough tokenizer for Python, JavaScript, Ruby, Perl and PHP. It has to tell strings from code, and no more.

use std::collections::HashMap;

use crate::inspect::shell::syntax::unescape;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Name(&'a str),
    Text(String),
    /// Backticks, where they run a command.
    Command(String),
    Mark(char),
}

/// In JavaScript, comments start with `//` and backticks are strings.
pub fn tokens(mut rest: &str, is_javascript: bool) -> Vec<Token<'_>> {
    let is_name = |it: char| it.is_alphanumeric() || it == '_';
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let length = if rest.starts_with(if is_javascript { "//" } else { "#" }) {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(quote) = ["\"\"\"", "'''", "\"", "'", "`"].into_iter().find(|quote| rest.starts_with(quote))
        {
            // A prefix such as Python's `f` or `r` belongs to the string.
            let prefix = tokens.pop_if(|last| matches!(last, Token::Name("f" | "r" | "b" | "rb" | "rf" | "fr")));
            let (text, length) = string(rest.split_at(quote.len()).1, quote);
            let text = if matches!(prefix, Some(Token::Name("r"))) { text.to_owned() } else { unescape(text) };
            tokens.push(if quote == "`" && !is_javascript { Token::Command(text) } else { Token::Text(text) });
            quote.len() + length
        } else if let Some((inside, close)) = quoted_command(rest) {
            let (text, length) = string(inside, close);
            tokens.push(Token::Command(text.to_owned()));
            rest.len() - inside.len() + length
        } else if is_name(first) {
            let name = rest.split(|it| !is_name(it)).next().unwrap_or(rest);
            tokens.push(Token::Name(name));
            name.len()
        } else {
            tokens.extend((!matches!(first, ' ' | '\t' | '\r' | '$')).then_some(Token::Mark(first)));
            first.len_utf8()
        };
        rest = rest.split_at(length).1;
    }
    tokens
}

/// The tokens with the real name wherever `import real as short` has given another.
pub fn without_aliases(mut tokens: Vec<Token<'_>>) -> Vec<Token<'_>> {
    let mut aliases = HashMap::new();
    for window in tokens.windows(4) {
        if let [
            Token::Name("import") | Token::Mark(',' | '{'),
            Token::Name(real),
            Token::Name("as"),
            Token::Name(short),
        ] = window
        {
            aliases.insert(*short, *real);
        }
    }
    for token in &mut tokens {
        if let Token::Name(name) = token {
            *name = aliases.get(name).unwrap_or(name);
        }
    }
    tokens
}

/// What follows Perl's `qx(`, Ruby's `%x(` or the `$` and backtick of Bun and zx, and the mark that ends it.
fn quoted_command(text: &str) -> Option<(&str, &'static str)> {
    if let Some(inside) = text.strip_prefix("$`") {
        return Some((inside, "`"));
    }
    let rest = text.strip_prefix("qx").or_else(|| text.strip_prefix("%x"))?;
    [("(", ")"), ("{", "}"), ("[", "]")].into_iter().find_map(|(open, close)| Some((rest.strip_prefix(open)?, close)))
}

/// A string's text, and its length with the closing quote. A plain string ends with its line at the latest, so that
/// a quote in a regular expression cannot swallow the rest.
fn string<'a>(rest: &'a str, quote: &str) -> (&'a str, usize) {
    let mut characters = rest.char_indices();
    while let Some((at, character)) = characters.next() {
        let (text, after) = rest.split_at(at);
        match character {
            '\\' => _ = characters.next(),
            '\n' if matches!(quote, "'" | "\"") => return (text, at),
            _ if after.starts_with(quote) => return (text, at + quote.len()),
            _ => {}
        }
    }
    (rest, rest.len())
}

/// The arguments of a call, given what follows its name. Ruby and Perl need no parentheses.
pub fn arguments<'t, 'a>(after: &'t [Token<'a>]) -> Option<Vec<&'t [Token<'a>]>> {
    match after {
        [Token::Mark('('), rest @ ..] => Some(list(rest, false)),
        [Token::Text(_) | Token::Name(_), ..] => Some(list(after, true)),
        _ => None,
    }
}

/// The comma-separated expressions up to a closing bracket or, if `bare`, the end of the statement.
pub fn list<'t, 'a>(tokens: &'t [Token<'a>], bare: bool) -> Vec<&'t [Token<'a>]> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    let tokens = tokens.get(..MAX_EXPRESSION_TOKENS).unwrap_or(tokens);
    for (index, token) in tokens.iter().chain([&Token::Mark(')')]).enumerate() {
        let Token::Mark(mark) = token else { continue };
        match mark {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth > 0 && index < tokens.len() => depth -= 1,
            ',' | ';' | '\n' if depth > 0 || *mark == '\n' && !bare => {}
            ',' | ';' | '\n' | ')' | ']' | '}' => {
                items.extend(tokens.get(start..index).filter(|item| !item.is_empty()));
                start = index + 1;
                if *mark != ',' {
                    break;
                }
            }
            _ => {}
        }
    }
    items
}

/// The expression that a method is called on, given what precedes its dot.
pub fn receiver<'t, 'a>(before: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let mut depth = 0_usize;
    let belongs = |token: &&Token| {
        match token {
            Token::Mark(')' | ']') => depth += 1,
            Token::Mark('(' | '[') if depth > 0 => depth -= 1,
            Token::Mark('.') => {}
            Token::Mark(_) | Token::Name("in" | "with" | "return" | "await" | "if") => return depth > 0,
            _ => {}
        }
        true
    };
    let length = before.iter().rev().take(MAX_EXPRESSION_TOKENS).take_while(belongs).count();
    before.split_at(before.len() - length).1
}

/// Every call looks this far, which keeps the whole reading linear.
const MAX_EXPRESSION_TOKENS: usize = 128;
