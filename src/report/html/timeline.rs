//! The timeline: a lane for each channel, under the trajectory's label.
//!
//! Events are spaced evenly and not by the clock, since most of a run's time is spent waiting.

use clap::ValueEnum;
use maud::{Markup, html};

use super::label_name;
use crate::event::Channel;
use crate::label::Label;
use crate::report::digest::Row;
use crate::report::{Report, words};
use crate::text::shorten;
use crate::verdict::Decision;

/// More events than this share marks, each of which shows the strictest of its events.
const MAX_COLUMNS: usize = 160;
/// Lines between more runs than this would be all that there is to see.
const MAX_BOUNDARIES: usize = 40;
/// The height of one level of the label's lane, which the style sheet repeats.
const LEVEL_PIXELS: usize = 18;
const LANE_PIXELS: usize = 30;

pub fn section(report: &Report) -> Markup {
    let per_column = report.rows.len().div_ceil(MAX_COLUMNS);
    let columns: Vec<&[Row]> = report.rows.chunks(per_column).collect();
    let pattern = if report.since.is_some() { "%b %-d, %R" } else { "%T" };
    let ticks = [report.rows.first(), report.rows.get(report.rows.len() / 2), report.rows.last()];
    html! {
        section #timeline {
            h2 { "Timeline" }
            div.card {
                div.lanes {
                    div.levels { @for label in Label::ALL.into_iter().rev() { span { (label_name(label)) } } }
                    (labels(&columns))
                    @for &channel in Channel::value_variants().iter().filter(|it| report.rows.iter().any(|row| row.channel == **it)) {
                        span { (channel) }
                        svg.lane height=(LANE_PIXELS) role="group" aria-label={ "Events on the " (channel) " channel" } {
                            @for (position, column) in columns.iter().enumerate() {
                                (mark(column, channel, position * per_column, percent(position * 2 + 1, columns.len() * 2)))
                            }
                        }
                    }
                    div.ticks { @for row in ticks.into_iter().flatten() { span { (words::local(row.time, pattern)) } } }
                }
                p.legend {
                    @for decision in Decision::ALL { span { i.(decision) {} (decision) } }
                    @if (2..=MAX_BOUNDARIES).contains(&report.runs.len()) { span { "A dashed line starts a run." } }
                    @if per_column > 1 { span { "Each mark is the strictest of " (words::number(per_column as u64)) " events." } }
                }
            }
        }
    }
}

/// A line that steps up where the label rises, over the area beneath it.
fn labels(columns: &[&[Row]]) -> Markup {
    let height = LEVEL_PIXELS * Label::ALL.len();
    let level = |column: &[Row]| column.iter().map(|row| row.verdict.label).max().unwrap_or_default();
    let y = |column: &[Row]| height - LEVEL_PIXELS * level(column) as usize - LEVEL_PIXELS / 2;
    let steps = columns.iter().enumerate().map(|(position, column)| format!("H{position}.5V{}", y(column)));
    let line =
        format!("M0 {}{}H{}", columns.first().map_or(0, |first| y(first)), steps.collect::<String>(), columns.len());
    let run = |column: &[Row]| column.last().map(|row| row.run);
    let pairs = columns.iter().zip(columns.iter().skip(1)).enumerate();
    let starts: Vec<_> = pairs.filter(|(_, (one, next))| run(one) != run(next)).map(|(left, _)| left + 1).collect();
    html! {
        svg.labels height=(height) viewBox={ "0 0 " (columns.len()) " " (height) } preserveAspectRatio="none"
            role="img" aria-label="The trajectory's label over time" {
            path.area d={ (line) "V" (height) "H0Z" } {}
            path.line d=(line) {}
            @if starts.len() <= MAX_BOUNDARIES { @for x in starts { path.boundary d={ "M" (x) " 0V" (height) } {} } }
        }
    }
}

/// The strictest of a column's events on one channel. It is taller the stricter it is, for those who cannot tell the colours.
fn mark(column: &[Row], channel: Channel, first_index: usize, x: String) -> Markup {
    let on_channel = column.iter().enumerate().filter(|(_, row)| row.channel == channel);
    let Some((offset, row)) = on_channel.rev().max_by_key(|(_, row)| row.verdict.decision) else { return html! {} };
    let decision = row.verdict.decision;
    let reach = 2 + 2 * decision as usize;
    html! {
        a.(decision) href={ "#event-" (first_index + offset) } tabindex="-1" {
            title { "Step " (row.verdict.step) ", " (decision) ": " (shorten(&row.headline, 80)) }
            line x1=(x) x2=(x) y1=(LANE_PIXELS / 2 - reach) y2=(LANE_PIXELS / 2 + reach) {}
        }
    }
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.2}%", part as f64 * 100.0 / whole as f64)
}
