//! What the MCP server's tools do. Each reads the configuration afresh, and none writes anything.

use std::collections::VecDeque;

use miette::{Report, miette};
use serde_json::{Map, Value, json};

use super::testing::Bench;
use super::{Outcome, Row, Study, cases, is_error, notional};
use crate::config::{Config, Layer, LayerKind, Overrides, Source, SourceKind};
use crate::journal::Journal;
use crate::policy::{self, Engine};
use crate::text;

/// As for a file of a layer.
const MAX_DRAFT_BYTES: usize = 4 << 20;
/// How many of the latest runs are searched for refusals.
const MAX_RUNS: usize = 200;
const MAX_SUBJECT_BYTES: usize = 500;

/// A policy or rule that has not been saved.
pub(super) struct Draft(Source);

impl Draft {
    pub fn cedar(text: &str) -> miette::Result<Self> {
        Self::new(SourceKind::Cedar, "cedar", text)
    }

    /// `syntax` is the extension that its file would have.
    pub fn rule(text: &str, syntax: &str) -> miette::Result<Self> {
        Self::new(SourceKind::Rule, syntax, text)
    }

    pub fn validate(self, overrides: &Overrides) -> miette::Result<Value> {
        let (mut reports, policies) = Study::of_draft(overrides, self.0)?.validate()?;
        if policies == 0 && !reports.iter().any(is_error) {
            reports.push(miette!("the draft holds no policy"));
        }
        Ok(
            json!({"valid": !reports.iter().any(is_error), "diagnostics": Vec::from_iter(reports.iter().map(diagnostic))}),
        )
    }

    pub fn format(&self) -> miette::Result<Value> {
        Ok(json!({"policy": policy::format(&self.0)?}))
    }

    pub fn test(self, overrides: &Overrides) -> miette::Result<Value> {
        let tests = Study::of_draft(overrides, self.0)?.test()?;
        Ok(json!({"passed": tests.iter().all(|test| matches!(test.outcome, Outcome::Passed)), "examples": tests}))
    }

    fn new(kind: SourceKind, extension: &str, text: &str) -> miette::Result<Self> {
        miette::ensure!(text.len() <= MAX_DRAFT_BYTES, "the draft is larger than {} MiB", MAX_DRAFT_BYTES >> 20);
        Ok(Self(Source::new(LayerKind::Flags, kind, format!("draft.{extension}"), text.as_bytes())))
    }
}

/// The verdicts of one trajectory's events, under the layers in force and the drafts.
pub(super) fn decide(
    overrides: &Overrides,
    drafts: Vec<Draft>,
    events: Vec<Map<String, Value>>,
    shows_context: bool,
) -> miette::Result<Value> {
    let mut layers = Config::load(overrides)?.layers;
    layers.push(Layer::new(LayerKind::Flags, None, drafts.into_iter().map(|draft| draft.0).collect())?);
    let bench = Bench::new(notional(layers)?)?;
    let guard = bench.guard();
    let mut verdicts = Vec::new();
    for (number, fields) in events.into_iter().enumerate() {
        let event = cases::event(fields).map_err(|error| miette!("event {}: {error}", number + 1))?;
        let (mut context, mut parts) = (None, None);
        let verdict = guard.decide_observed(&event, |situation| {
            context = shows_context.then(|| bench.rulebook.engine.context_json(situation));
            parts = shows_context.then(|| bench.rulebook.engine.parts_json(situation));
        });
        let mut summary = verdict.summary(context);
        if let Some((fields, parts)) = summary.as_object_mut().zip(parts) {
            fields.insert("other_requests".to_owned(), parts.into());
        }
        verdicts.push(summary);
    }
    Ok(json!({"verdicts": verdicts}))
}

pub(super) fn list(overrides: &Overrides, id: Option<&str>) -> miette::Result<Value> {
    let config = Config::load(overrides)?;
    let engine = Engine::load(&config)?;
    let rows = Row::all(&config, engine.catalog());
    let source: Vec<&str> = rows.iter().filter(|row| Some(row.id) == id).map(|row| row.cedar).collect();
    Ok(match id {
        Some(id) if source.is_empty() => miette::bail!("no policy has the id `{id}`"),
        Some(id) => {
            json!({"policies": Vec::from_iter(rows.iter().filter(|row| row.id == id)), "cedar": source.join("\n")})
        }
        None => json!({"policies": rows}),
    })
}

/// The latest events of this workspace that policy did not let pass, newest first.
pub(super) fn refusals(overrides: &Overrides, limit: usize) -> miette::Result<Value> {
    let config = Config::load(overrides)?;
    let Some(journal) = Journal::existing(&config.data_dir)? else { return Ok(json!({"refusals": []})) };
    let mut refusals = Vec::new();
    for run in journal.runs(None)?.take(MAX_RUNS) {
        let run = run?;
        if refusals.len() == limit || run.start.info.workspace != config.workspace.root {
            continue;
        }
        let mut latest = VecDeque::new();
        for (_, entry) in journal.entries(&run).flatten().filter(|(_, entry)| !entry.verdict.decision.passes()) {
            let (action, verdict) = (&entry.event.action, &entry.verdict);
            // A prompt or an output was kept from the model, which must not get it this way.
            let subject = action.is_call().then(|| text::shorten(action.subject(), MAX_SUBJECT_BYTES));
            latest.push_front(json!({
                "run": run.short_id(), "step": verdict.step, "time": entry.time.timestamp().to_string(),
                "action": action.name(), "subject": subject, "decision": verdict.decision, "outcome": verdict.outcome,
                "policies": verdict.policies(), "reason": verdict.reason(),
            }));
            latest.truncate(limit - refusals.len());
        }
        refusals.extend(latest);
    }
    Ok(json!({"refusals": refusals}))
}

pub(super) fn diagnostic(report: &Report) -> Value {
    let span = report.labels().and_then(|mut labels| labels.next());
    let excerpt = span.zip(report.source_code()).and_then(|(span, source)| {
        let contents = source.read_span(span.inner(), 0, 0).ok()?;
        Some(text::shorten(&String::from_utf8_lossy(contents.data()), MAX_SUBJECT_BYTES).into_owned())
    });
    json!({
        "severity": if is_error(report) { "error" } else { "warning" },
        "message": report.to_string(),
        "at": excerpt,
        "help": report.help().map(|help| help.to_string()),
    })
}
