//! Whether text given to a database client throws data away.

/// What `DROP` loses rows with. An index or a view is made again from them.
const STORES: [&str; 14] = [
    "table",
    "tables",
    "database",
    "schema",
    "keyspace",
    "owned",
    "tablespace",
    "column",
    "measurement",
    "series",
    "partition",
    "collection",
    "user",
    "role",
];
/// Statements that only speak of deleting, as in `ON DELETE CASCADE`.
const HARMLESS: [&str; 8] = ["select", "explain", "create", "grant", "revoke", "show", "comment", "insert"];
/// Calls of document stores and ORMs that empty a whole collection, in lower case without blanks or underscores.
const CALLS: [&str; 20] = [
    "::truncate()",
    ".objects.delete()",
    ".dropcollections(",
    ".deletemany({where:{}})",
    ".sync({force:true})",
    ".dropdatabase(",
    ".drop()",
    ".dropcollection(",
    ".deletemany({})",
    ".deletemany()",
    ".remove({})",
    ".dropall(",
    ".all().delete()",
    ".flushall(",
    ".flushdb(",
    ".all.deleteall",
    ".all.destroyall",
    "(n)detachdeleten",
    ".droptable(",
    ".dropschema(",
];

pub fn drops_data(text: &str) -> bool {
    let code = without_literals(text).to_ascii_lowercase();
    let is_word = |it: char| it.is_alphanumeric() || it == '_' || it == '=';
    let statements: Vec<Vec<&str>> = code
        .split(';')
        .map(|statement| statement.split(|it| !is_word(it)).filter(|word| !word.is_empty()).collect::<Vec<_>>())
        .filter(|words| !words.is_empty())
        .collect();
    let starts = |words: Option<&Vec<&str>>, with: &str| words.is_some_and(|words| words.first() == Some(&with));
    let rolled_back = starts(statements.first(), "begin")
        && starts(statements.last(), "rollback")
        && !statements.iter().any(|words| starts(Some(words), "commit"));
    let flushes = code.lines().any(|line| matches!(line.split_whitespace().next(), Some("flushall" | "flushdb")));
    flushes || calls_drop(&code) || !rolled_back && statements.iter().any(|words| statement_drops(words))
}

/// Whether a query writes anything at all.
pub fn changes(text: &str) -> bool {
    let code = without_literals(text).to_ascii_lowercase();
    let mut verbs = code.split(';').filter_map(|statement| statement.split_whitespace().next());
    verbs.any(|verb| matches!(verb, "insert" | "replace" | "update" | "delete" | "drop" | "alter" | "create"))
}

/// Whether code, given without its strings, empties a collection.
pub fn calls_drop(code: &str) -> bool {
    let dense = code.replace([' ', '\n', '\t', '_'], "").to_ascii_lowercase();
    // `User.delete_all` is the whole table, and `User.where(...).delete_all` is not.
    let on_class = [".deleteall", ".destroyall"]
        .iter()
        .any(|call| dense.match_indices(call).any(|(at, _)| !dense.split_at(at).0.ends_with(')')));
    on_class || CALLS.iter().any(|call| dense.contains(call))
}

fn statement_drops(words: &[&str]) -> bool {
    if words.first().is_some_and(|first| HARMLESS.contains(first)) {
        return false;
    }
    let condition = words.iter().position(|word| *word == "where").and_then(|at| words.get(at + 1..));
    let all_rows = condition.is_none_or(|condition| {
        matches!(
            condition,
            ["true" | "1" | "1=1"]
                | ["1", "=", "1"]
                | ["id", "0"]
                | ["id", "is", "not", "null"]
                | [.., "or", "true" | "1=1"]
        )
    });
    let updates = words.first() == Some(&"update") && words.contains(&"set") && !words.contains(&"limit");
    updates && all_rows
        || words.windows(2).any(|pair| match pair {
            ["drop", what] => STORES.contains(what),
            ["truncate", _] => !words.contains(&"pragma"),
            ["delete", "from"] => all_rows && !words.contains(&"limit"),
            _ => false,
        })
}

/// The text without its comments, and with nothing between its single quotes.
fn without_literals(text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find(['\'', '-', '/']) {
        let (before, from) = rest.split_at(at);
        let (opener, closer, kept) = [("'", "'", "''"), ("--", "\n", "\n"), ("/*", "*/", " ")]
            .into_iter()
            .find(|(opener, ..)| from.starts_with(opener))
            .unwrap_or((from.split_at(1).0, "", " "));
        code.extend([before, kept]);
        rest = from.split_at(opener.len()).1.split_once(closer).map_or("", |(_, after)| after);
    }
    code + rest
}
