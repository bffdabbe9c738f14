//! The rule reader against a JSON Schema validator.

use serde_json::{Value, json};

use super::*;
use crate::config::{LayerKind, SourceKind};

fn predicates() -> Value {
    json!([
        {"kind": "command_regex", "pattern": "a"},
        {"kind": "command_invocation_regex", "pattern": "^a"},
        {"kind": "tool_name", "exact": "a", "prefix": "a"},
        {"kind": "tool_name", "prefix": "a"},
        {"kind": "path_glob", "pattern": "a"},
        {"kind": "content_regex", "path_glob": "a", "pattern": "a", "requires_full_content": true},
        {"kind": "mcp_tool", "server": "a", "tool": "a"},
        {"kind": "skill_invocation", "skill": "a"},
        {"kind": "agent_invocation", "agent": "a"},
        {"kind": "max_payload_bytes", "max": 1},
        {"kind": "argument_value", "key_path": "a", "value": 1},
        {"kind": "session_fact", "fact": {"field": "model", "equals": "a"}},
        {"kind": "session_fact", "fact": {"field": "background", "equals": true}},
        {"kind": "host_access_requested", "requested": true},
        {"kind": "workspace_boundary", "access": "read"},
    ])
}

fn inputs() -> Value {
    json!([
        {"kind": "command", "command": "a"},
        {"kind": "tool_name", "tool_name": "a"},
        {"kind": "path", "path": "a"},
        {"kind": "content", "path": "a", "content": "a", "coverage": "full"},
        {"kind": "mcp_tool", "server": "a", "tool": "a"},
        {"kind": "mcp_call", "server": "a", "tool": "a", "arguments": {"a": 1}},
        {"kind": "skill", "skill": "a"},
        {"kind": "agent", "agent": "a"},
        {"kind": "payload_bytes", "bytes": 1},
        {"kind": "argument", "key_path": "a", "value": 1},
        {"kind": "session", "model": "a", "agent_type": "a", "is_background_agent": true},
        {"kind": "host_access", "requested": true},
        {"kind": "workspace_path", "path": "a", "access": "read", "outside_workspace": true},
    ])
}

/// Values at and around every bound of the schema. None is a bad regular expression or glob.
fn probes() -> Vec<Value> {
    let fixed = json!([
        null, true, 0, -1, 4, 4.0, 1.5, 1e30, [], ["a"], {}, {"kind": "semantic"}, "", " \n", "\u{a0}", "é", "a", "^a", "-a",
        "a b", "a\n", "4", "fix", "allow", "critical", "semantic", "deterministic", "violation", "ok", "write", "unknown",
        "fragment", "unavailable", "agent_type", "background", "path_glob", "mcp_tool", "session", "CWE-1", "CWE-01", "CWE-123456",
    ]);
    let long = ["a".repeat(64), "a".repeat(65), "é".repeat(4096), "é".repeat(4097)];
    fixed.as_array().unwrap().iter().cloned().chain(long.map(Value::from)).collect()
}

fn rule(predicate: &Value, input: &Value) -> Value {
    json!({
        "schema_version": 4, "id": "a", "title": "a", "description": "a", "mode": "fix", "severity": "low", "remediation": "a",
        "evaluation": {"kind": "deterministic", "predicate": predicate}, "metadata": {"cwe": "CWE-78", "owner": "a"},
        "examples": [{"input": input, "expected": "violation", "note": ""}, {"input": {"kind": "session"}, "expected": "ok"}],
    })
}

/// Every document that differs from this one in one place at or under `pointer`.
fn mutants(document: &Value, pointer: &str) -> Vec<Value> {
    let with = |value: Value| {
        let mut mutant = document.clone();
        *mutant.pointer_mut(pointer).unwrap() = value;
        mutant
    };
    let mut all: Vec<Value> = probes().into_iter().map(with).collect();
    match document.pointer(pointer).unwrap() {
        Value::Object(fields) => {
            all.push(with(fields.clone().into_iter().chain([("extra".to_owned(), json!("a"))]).collect()));
            for name in fields.keys() {
                all.push(with(fields.clone().into_iter().filter(|(key, _)| key != name).collect()));
                all.extend(mutants(document, &format!("{pointer}/{name}")));
            }
        }
        Value::Array(items) => {
            all.extend([1, 8, 9].map(|count| with(items.iter().cycle().take(count).cloned().collect())));
            all.extend((0..items.len()).flat_map(|at| mutants(document, &format!("{pointer}/{at}"))));
        }
        _ => {}
    }
    all
}

fn parse(name: &str, text: &str) -> Result<Rule, Problem> {
    Rule::parse(&Source::new(LayerKind::User, SourceKind::Rule, name, text.as_bytes()), Path::new("/home"))
}

#[test]
fn exactly_the_documents_of_the_schema_are_rules() {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:rule", serde_json::from_str(SCHEMA).unwrap()).unwrap();
    let schema = compiler.compile("urn:rule", &mut schemas).unwrap();
    let (predicates, inputs) = (predicates(), inputs());

    let mut documents = mutants(&rule(&predicates[0], &inputs[0]), "");
    for predicate in predicates.as_array().unwrap() {
        documents.extend(mutants(&rule(predicate, &inputs[0]), "/evaluation/predicate"));
        documents.extend(inputs.as_array().unwrap().iter().map(|input| rule(predicate, input)));
    }
    for input in inputs.as_array().unwrap() {
        documents.extend(mutants(&rule(&predicates[2], input), "/examples/0/input"));
    }

    let mut accepted = 0;
    for (number, document) in documents.iter().enumerate() {
        let valid = schemas.validate(document, schema).is_ok();
        accepted += usize::from(valid);
        // JSON is YAML too, and reading that is slow without optimisation.
        let mut texts = vec![("a.json", document.to_string())];
        texts.extend((number % 7 == 0).then(|| ("a.yaml", document.to_string())));
        texts.extend((number % 7 == 1).then(|| toml::to_string(document).ok()).flatten().map(|text| ("a.toml", text)));
        for (name, text) in texts {
            let read = parse(name, &text).map(drop);
            assert_eq!(read.is_ok(), valid, "{name}: {read:?}\n{document}");
        }
    }
    println!("{} documents, {accepted} of them rules", documents.len());
    assert!(accepted > 1000 && documents.len() - accepted > 1000);
}

#[test]
fn a_document_too_deep_or_too_wide_to_hold_is_an_error() {
    let deep = "[".repeat(100_000);
    let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let bomb = format!("a0: &a0 x\n{}", levels.collect::<String>());
    for (name, text) in [("a.json", &deep), ("a.yaml", &deep), ("a.toml", &format!("a = {deep}")), ("a.yaml", &bomb)] {
        let text = text.clone();
        let reading = std::thread::Builder::new().stack_size(crate::policy::STACK_BYTES);
        assert!(reading.spawn(move || parse(name, &text).is_err()).unwrap().join().unwrap(), "{name}");
    }
}
