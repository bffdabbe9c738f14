//! Fits a question to the window. Nothing is left out silently: what does not fit is counted, and scrolls.

use std::fmt::Write;

use portable_pty::PtySize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Question;
use crate::text::visible;

// Attributes only: they suit every palette, and `NO_COLOR`.
const PLAIN: &str = "\x1b[m";
const BOLD: &str = "\x1b[1m";
const FAINT: &str = "\x1b[2m";
const REVERSE: &str = "\x1b[7m";

/// How far back from the edge a row may end, to end at a space.
const WORD_BYTES: usize = 20;

/// The rows around the body and the choices: title, gap, overflow mark, gap and status.
const FRAME_ROWS: usize = 5;

/// What changes while a question is up.
#[derive(Clone, Copy, PartialEq)]
pub struct Status {
    pub listening: bool,
    pub chosen: Option<char>,
    pub seconds_left: u64,
    pub others: usize,
}

pub struct Layout {
    width: usize,
    height: usize,
    title: String,
    body: Vec<String>,
    choices: Vec<(char, String)>,
    first_shown: usize,
}

impl Layout {
    pub fn new(question: &Question, size: PtySize) -> Self {
        // A terminal that does not know its size says zero.
        let size = if size.rows == 0 || size.cols == 0 { PtySize::default() } else { size };
        // A row that reached the last column could wrap.
        let width = usize::from(size.cols).saturating_sub(2).max(1);
        let choices = question.choices.iter().map(|choice| (choice.key, visible(&choice.text).into_owned())).collect();
        let title = format!("Sondera: {}", visible(&question.title));
        let mut layout = Self { width, height: size.rows.into(), title, body: Vec::new(), choices, first_shown: 0 };

        let labels = question.lines.iter().map(|(label, _)| visible(label).width()).max().unwrap_or(0).min(width / 3);
        let mut fields: Vec<_> =
            question.lines.iter().map(|(label, value)| field(label, labels, value, width)).collect();
        if layout.title.width() > width {
            fields.insert(0, wrap(&layout.title, width).into_iter().map(str::to_owned).collect());
            layout.title = "Sondera".to_owned();
        }
        // A long call goes last, where it cannot push the reason for asking off the screen.
        let window = layout.window();
        if fields.iter().map(Vec::len).sum::<usize>() > window {
            fields.sort_by_key(|rows| rows.len().max(window / 3));
        }
        layout.body = fields.concat();
        layout
    }

    pub fn scroll(&mut self, count: isize, by_pages: bool) {
        let rows = if by_pages { count.saturating_mul(self.window().cast_signed()) } else { count };
        self.first_shown =
            self.first_shown.saturating_add_signed(rows).min(self.body.len().saturating_sub(self.window()));
    }

    /// Every row of the window. Each is placed by itself, so that a scrolling region has no effect.
    pub fn draw(&self, status: Status) -> String {
        let title = self.clip(&self.title);
        let mut rows = vec![
            format!("{REVERSE}{BOLD}{title}{}", " ".repeat(self.width.saturating_sub(title.width()))),
            String::new(),
        ];
        rows.extend(self.body.iter().skip(self.first_shown).take(self.window()).cloned());
        rows.push(format!("{REVERSE}{}", self.clip(&self.overflow())));
        // The choices appear when they can be chosen.
        rows.extend(self.choices.iter().map(|(key, text)| {
            let style = if status.chosen == Some(*key) { REVERSE } else { "" };
            match status.listening {
                true => format!("{style}{BOLD}[{key}]{PLAIN}{style} {}", first_row(text, self.width.saturating_sub(4))),
                false => String::new(),
            }
        }));
        rows.extend([String::new(), format!("{FAINT}{}", self.clip(&status.describe()))]);
        if !self.fits() {
            rows = vec![self.clip("Sondera has a question: enlarge the window").to_owned()];
        }
        rows.resize(self.height, String::new());

        let mut frame = String::new();
        for (number, row) in (1..).zip(rows) {
            let _ = write!(frame, "\x1b[{number};1H\x1b[K {row}{PLAIN}");
        }
        frame
    }

    /// Whether the window has room to show the question at all.
    pub fn fits(&self) -> bool {
        self.height > FRAME_ROWS + self.choices.len()
    }

    fn window(&self) -> usize {
        self.height.saturating_sub(FRAME_ROWS + self.choices.len()).max(1)
    }

    fn overflow(&self) -> String {
        match (self.first_shown, self.body.len().saturating_sub(self.first_shown + self.window())) {
            (0, 0) => String::new(),
            (above, 0) => format!(" {above} more above: scroll with ↑ ↓ "),
            (_, below) => format!(" {below} more lines NOT SHOWN: scroll with ↑ ↓ Space End "),
        }
    }

    fn clip<'a>(&self, text: &'a str) -> &'a str {
        first_row(text, self.width)
    }
}

impl Status {
    fn describe(self) -> String {
        let advice = if self.listening { "press one key" } else { "keys are ignored until typing pauses" };
        let others = if self.others > 0 { format!(" · {} more waiting", self.others) } else { String::new() };
        format!("{advice} · Esc denies · denied in {} s{others}", self.seconds_left)
    }
}

/// The rows of a labelled value. They are indented, so no value can pose as another, and `↵` marks a real line break.
fn field(label: &str, label_width: usize, value: &str, width: usize) -> Vec<String> {
    let label = visible(label);
    let mut label = first_row(&label, label_width);
    let mut rows = Vec::new();
    for line in value.split_inclusive('\n') {
        let line = line.strip_suffix('\n').map_or_else(|| visible(line), |line| format!("{}↵", visible(line)).into());
        for row in wrap(&line, width.saturating_sub(label_width + 2)) {
            rows.push(format!(
                "{BOLD}{label}{PLAIN}{}{row}",
                " ".repeat((label_width + 2).saturating_sub(label.width()))
            ));
            label = "";
        }
    }
    rows
}

fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut rows = Vec::new();
    while !text.is_empty() {
        let full = first_row(text, width);
        let space = full.rfind(' ').filter(|space| full.len() < text.len() && full.len() - space <= WORD_BYTES);
        let (row, rest) = text.split_at(space.map_or(full.len(), |space| space + 1));
        rows.push(row);
        text = rest;
    }
    rows
}

/// As much of the text as fits, and at least one character.
fn first_row(text: &str, width: usize) -> &str {
    let mut used = 0;
    let end = text.char_indices().find(|&(index, character)| {
        used += character.width().unwrap_or(1);
        used > width && index > 0
    });
    text.split_at(end.map_or(text.len(), |(index, _)| index)).0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Choice;
    use super::*;

    fn layout(call: &str, rows: u16, cols: u16) -> Layout {
        let lines = vec![("call".to_owned(), call.to_owned()), ("policy".to_owned(), "careful".to_owned())];
        let question =
            Question { title: "allow?".to_owned(), lines, choices: vec![Choice { key: 'y', text: "once".to_owned() }] };
        Layout::new(&question, PtySize { rows, cols, ..PtySize::default() })
    }

    fn shown(layout: &Layout) -> String {
        let mut terminal = vt100::Parser::default();
        terminal.process(layout.draw(Status { listening: true, chosen: None, seconds_left: 9, others: 0 }).as_bytes());
        terminal.screen().contents()
    }

    #[test]
    fn hidden_characters_are_spelled_out_and_a_value_cannot_pose_as_a_label() {
        let screen = shown(&layout("ls\x1b[2K\r\u{202e}x\npolicy  none", 24, 80));
        assert!(
            screen.contains(" call    ls\\u{1b}[2K\\r\\u{202e}x↵\n         policy  none\n policy  careful"),
            "{screen}"
        );
    }

    #[test]
    fn a_long_call_is_counted_scrolls_to_its_end_and_leaves_the_policy_in_view() {
        let mut layout = layout(&format!("ls{}tail", "\n".repeat(100)), 24, 80);
        let screen = shown(&layout);
        assert!(
            screen.contains("careful") && screen.contains("84 more lines NOT SHOWN") && !screen.contains("tail"),
            "{screen}"
        );
        layout.scroll(isize::MAX, false);
        let screen = shown(&layout);
        assert!(screen.contains("tail") && !screen.contains("NOT SHOWN"), "{screen}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn wrapping_loses_nothing_and_any_window_can_be_drawn(text in "[a-z é漢]{0,200}", rows in 0..30u16, cols in 0..60u16) {
            let width = usize::from(cols) + 2;
            let wrapped = wrap(&text, width);
            prop_assert_eq!(wrapped.concat(), text.as_str());
            prop_assert!(wrapped.iter().all(|row| row.width() <= width));
            let status = Status { listening: true, chosen: None, seconds_left: 0, others: 0 };
            prop_assert!(!layout(&text, rows, cols).draw(status).is_empty());
        }
    }
}
