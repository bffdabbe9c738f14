//! A report as SARIF 2.1.0: a rule for each policy, and a result for each event that it matched.

use std::collections::HashMap;
use std::path::{Component, Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::digest::{Policy, Row};
use super::{Report, json, words};
use crate::journal::{Run, Status};
use crate::text::visible;
use crate::verdict::{Decision, Finding, Outcome};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const NOT_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(report: &Report) -> Value {
    let mut policies = report.policies();
    policies.retain(|policy| policy.finding.decision > Decision::Allow);
    let indices: HashMap<_, _> = policies.iter().enumerate().map(|(index, it)| (&it.finding.policy, index)).collect();
    let findings = report.notable().flat_map(|(_, row)| row.verdict.each_policy().map(move |finding| (row, finding)));
    let results = findings
        .filter(|(_, finding)| finding.decision > Decision::Allow)
        .filter_map(|(row, finding)| Some(result(report, row, finding, *indices.get(&finding.policy)?)));
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "Sondera",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": policies.iter().map(|policy| rule(policy)).collect::<Value>(),
            }},
            "invocations": report.runs.iter().map(|(run, counts)| invocation(run, json::run(run, *counts))).collect::<Value>(),
            "results": results.collect::<Value>(),
            "properties": {"summary": report.summary(), "caveats": report.caveats()},
        }],
    })
}

fn rule(policy: &Policy) -> Value {
    let Finding { policy: id, description, remediation, severity, decision, .. } = &policy.finding;
    let description = if description.is_empty() { id } else { description };
    // The score by which GitHub ranks a security alert.
    let score = match severity.as_deref() {
        Some("critical") => "9.5",
        Some("high") => "8.0",
        Some("low" | "info") => "2.0",
        _ => "5.5",
    };
    json!({
        "id": id,
        "shortDescription": message(description),
        "fullDescription": message(description),
        "help": message(remediation.as_ref().unwrap_or(description)),
        "defaultConfiguration": {"level": level(*decision)},
        "properties": {"tags": ["security"], "security-severity": score},
    })
}

fn invocation(run: &Run, properties: Value) -> Value {
    let mut invocation = json!({
        // This speaks of the tool, Sondera, and not of the agent.
        "executionSuccessful": run.status == Status::Finished,
        "commandLine": words::command(run),
        "startTimeUtc": run.start.time.to_string(),
        "properties": properties,
    });
    if let Some((fields, end)) = invocation.as_object_mut().zip(run.end.as_ref()) {
        fields.insert("endTimeUtc".to_owned(), end.time.to_string().into());
        fields.insert("exitCode".to_owned(), end.ending.exit_code.into());
    }
    invocation
}

fn result(report: &Report, row: &Row, finding: &Finding, rule_index: usize) -> Value {
    let verdict = &row.verdict;
    let outcome = words::outcome(verdict).map(|outcome| format!(", {outcome}")).unwrap_or_default();
    let text =
        format!("Step {} ({}{outcome}), {}: {}\n{finding}", verdict.step, finding.decision, row.action, row.headline);
    // Code scanning drops a result that has no file, so one without points at the repository's root.
    let inside = |file: &&str| Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
    let file = row.file.as_deref().filter(|file| !file.is_empty()).filter(inside).unwrap_or(".");
    // Without the step or the run, so that the same act in the next job is the same alert.
    let fingerprint = Sha256::digest([&finding.policy, row.action, &row.headline].join("\n"));
    let approval = json!({"kind": "external", "status": "accepted", "justification": "Approved on the terminal."});
    json!({
        "ruleId": finding.policy,
        "ruleIndex": rule_index,
        "level": level(finding.decision),
        "message": message(&text),
        "locations": [{"physicalLocation": {
            "artifactLocation": {"uri": utf8_percent_encode(file, NOT_IN_PATHS).to_string(), "uriBaseId": "%SRCROOT%"},
            "region": {"startLine": 1},
        }}],
        "partialFingerprints": {"primaryLocationLineHash": hex::encode(fingerprint)},
        "suppressions": Vec::from_iter((verdict.outcome == Outcome::Approved).then_some(approval)),
        "provenance": {"invocationIndex": row.run, "lastDetectionTimeUtc": row.time.to_string()},
        "properties": {
            "run": report.runs.get(row.run).map(|(run, _)| &run.id),
            "step": verdict.step,
            "channel": row.channel,
            "decision": finding.decision,
            "outcome": verdict.outcome,
        },
    })
}

fn level(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow | Decision::Flag => "note",
        Decision::Ask => "warning",
        Decision::Fix | Decision::Block => "error",
    }
}

/// Even in a plain message, SARIF takes brackets for a link and braces for a placeholder.
fn message(text: &str) -> Value {
    let mut escaped = String::new();
    for character in text.lines().map(visible).collect::<Vec<_>>().join("\n").chars() {
        match character {
            '[' | ']' | '\\' => escaped.push('\\'),
            '{' | '}' => escaped.push(character),
            _ => {}
        }
        escaped.push(character);
    }
    json!({"text": escaped})
}
