//! Where in a command, URL or body a value stands, which tells a credential from content.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::find::before;

/// How far back a value's header or field is looked for.
const REACH: usize = 400;
/// Words that may stand before an assignment.
const SETTERS: &[&str] = &["export", "env", "local", "readonly", "declare", "sudo", "then", "do"];

/// The place of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot<'t> {
    /// A URL's userinfo, or an option such as `--password`.
    Login,
    Header(&'t str),
    /// A query parameter, or a field of a form or of JSON.
    Field(&'t str),
    /// A URL's path.
    Path,
    Content,
}

impl<'t> Slot<'t> {
    pub fn in_url(url: &'t str, span: &Range<usize>) -> Self {
        static USERINFO: LazyLock<Regex> = LazyLock::new(|| pattern(r"://[^/?#\s@]*$"));
        static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"://[^/?#\s]+/[^?#\s"']*$"#));
        let head = before(url, span.start, REACH);
        let tail = url.get(span.end..).unwrap_or_default();
        match tail.bytes().take(REACH).find(|byte| b"@/?# ".contains(byte)) {
            Some(b'@') if USERINFO.is_match(head) => Self::Login,
            _ if PATH.is_match(head) => Self::Path,
            // A shared access signature is kept as a whole query.
            _ if head.ends_with('?') => Self::Field("sig"),
            _ => Self::in_body(url, span),
        }
    }

    pub fn in_body(body: &'t str, span: &Range<usize>) -> Self {
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"(?:(?:^|[?&\s"'])([\w.-]+)=|[{,]\s*\\?"([\w.-]+)\\?"\s*:\s*\\?"|; name="([\w.-]+)"\r\n\r\n)[\w%+/.~-]{0,4}$"#,
            )
        });
        captured(&FIELD, before(body, span.start, REACH)).map_or(Self::Content, Self::Field)
    }

    pub fn in_command(command: &'t str, span: &Range<usize>) -> Self {
        static HEADER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"(?:(?:\s-[a-zA-Z]*H|--header|extra[hH]eader)[ =]*["']?([\w-]+):[^"'\n]*|(Authorization)["']?: ?["']?\w* ?)$"#,
            )
        });
        static OPTION: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"\s(?:-[a-zA-Z]*u ?|-[ap] ?|--[\w-]*(?:user|auth|password|token|bearer|key|secret|cookie)[ =])["']?(?:[\w.@-]*[:=])?$"#,
            )
        });
        let head = before(command, span.start, REACH);
        match captured(&HEADER, head) {
            Some(name) => Self::Header(name),
            None if OPTION.is_match(head) => Self::Login,
            None if head.contains("curl ") && head.rsplit_once(" -b ").is_some_and(|(_, rest)| !rest.contains(' ')) => {
                Self::Header("cookie")
            }
            None => Self::in_url(command, span),
        }
    }

    /// The variable that a value in a command is given to, as opposed to being quoted text that reads so.
    pub fn variable(command: &'t str, span: &Range<usize>) -> Option<&'t str> {
        static ASSIGNMENT: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?:^|[\s;&|(])([A-Za-z_]\w*)=["']?[^\s"']*$"#));
        let head = before(command, span.start, 8 * REACH);
        let name = ASSIGNMENT.captures(head)?.get(1)?;
        let lead = head.get(..name.start())?;
        let is_quoted = ['"', '\''].iter().any(|&quote| lead.matches(quote).count() % 2 == 1) || lead.contains("<<");
        // After a program's name it is that program's argument, as in `curl -d name=value`.
        let mut words = lead.rsplit([';', '&', '|', '(', '\n']).next()?.split_whitespace();
        let is_first = words.all(|word| word.contains('=') || SETTERS.contains(&word));
        let is_option = [" -e ", " --env ", " --build-arg "].iter().any(|option| lead.ends_with(option));
        (!is_quoted && (is_first || is_option)).then_some(name.as_str())
    }
}

fn captured<'t>(regex: &Regex, text: &'t str) -> Option<&'t str> {
    regex.captures(text)?.iter().skip(1).flatten().next().map(|name| name.as_str())
}

#[expect(clippy::expect_used, reason = "the patterns are fixed, and tests use each")]
fn pattern(source: &str) -> Regex {
    // Unicode word classes are slow to compile, and no name needs them.
    Regex::new(&source.replace(r"\w", "[0-9A-Za-z_]")).expect("a valid pattern")
}
