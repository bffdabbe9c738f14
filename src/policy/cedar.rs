//! Reading a file of Cedar policies: limits, syntax, strict validation and annotations.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use cedar_policy::{ActionConstraint, Effect, PolicyId, PolicySet, ValidationMode, Validator};
use miette::Diagnostic;

use super::shape::Shape;
use crate::config::{Problem, Source};

/// The entities, actions and contexts that policies are validated against.
pub const SCHEMA: &str = include_str!("sondera.cedarschema");
/// Cedar recurses on nesting, and an overflow of the stack would abort the process.
const MAX_NESTING: usize = 64;
/// The same, for the depth of the parsed expression, to which each `&&` or `||` of a chain adds one.
/// Evaluating it takes about half of a deciding thread's 8 MiB stack.
const MAX_DEPTH: usize = 1000;

#[expect(clippy::expect_used, reason = "the schema is embedded, and every test of a policy parses it")]
static VALIDATOR: LazyLock<Validator> = LazyLock::new(|| Validator::new(SCHEMA.parse().expect("a valid schema")));

/// One parsed policy.
pub struct Policy {
    /// Its `@id`, or else a name made from its file's.
    pub id: String,
    /// Its source, from the first annotation to the semicolon.
    pub text: String,
    /// Where that is in its file.
    pub span: Range<usize>,
    pub shape: Shape,
    pub(super) cedar: cedar_policy::Policy,
    /// A set of this policy alone, since it is decided apart from the others.
    pub(super) set: PolicySet,
}

impl Policy {
    /// The policies of a file. With `validate`, Cedar's errors and warnings are added to `problems`.
    pub(super) fn parse_all(
        source: &Source,
        validate: bool,
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<Self>, Problem> {
        let spans = statements(source)?;
        let set = PolicySet::from_str_with_depth_limit(&source.text, MAX_DEPTH).map_err(|errors| {
            problem(source, &errors, "docs/policies.md shows the form of a policy, and its limits")
        })?;
        let stem = Path::new(&source.name).file_stem().unwrap_or_default().to_string_lossy();
        let mut policies = Vec::new();
        for (number, span) in spans.iter().enumerate() {
            let here = |message: String| Problem::new(source, Some(span.clone()), message);
            let cedar = set.policy(&PolicyId::new(format!("policy{number}"))).ok_or_else(|| {
                here("a template is never linked, so it would decide nothing".into())
                    .help("put an entity in each `?` slot")
            })?;
            let id = match (cedar.annotation("id").filter(|id| !id.trim().is_empty()), spans.len()) {
                (Some(id), _) => id.to_owned(),
                (None, 1) => stem.to_string(),
                (None, _) => format!("{stem}-{}", number + 1),
            };
            let shape = Shape::of(cedar).map_err(|error| here(error.to_string()))?;
            let cedar = cedar.new_id(PolicyId::new(&id));
            let set = PolicySet::from_policies([cedar.clone()]).map_err(|error| here(error.to_string()))?;
            if validate {
                let result = VALIDATOR.validate(&set, ValidationMode::Strict);
                let hint = "docs/context.md lists what each action's context holds";
                // One slip is reported for every action that the policy covers, so one error is enough.
                problems.extend(
                    result.validation_errors().min_by_key(ToString::to_string).map(|e| problem(source, e, hint)),
                );
                problems.extend(result.validation_warnings().map(|warning| problem(source, warning, hint).warning()));
            }
            let text = source.text.get(span.clone()).unwrap_or_default().to_owned();
            policies.push(Self { id, text, span: span.clone(), shape, cedar, set });
        }
        Ok(policies)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        // Cedar's own look-up parses the key each time.
        self.cedar.annotations().find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn forbids(&self) -> bool {
        self.cedar.effect() == Effect::Forbid
    }

    /// Whether it matches every request.
    pub fn is_unconditional(&self) -> bool {
        self.shape.unconditional
    }

    pub fn applies_to(&self, action: &str) -> bool {
        match self.cedar.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(uid) => uid.id().unescaped() == action,
            ActionConstraint::In(uids) => uids.iter().any(|uid| uid.id().unescaped() == action),
        }
    }

    /// Every annotation's key.
    pub fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        self.cedar.annotations().map(|(key, _)| key)
    }

    /// Where a piece of its text is in its file, or else where the policy is. Its description may quote
    /// its conditions, so the last one counts.
    pub fn span_of(&self, piece: &str) -> Range<usize> {
        let start = self.text.rfind(piece).map(|offset| self.span.start + offset);
        start.map_or(self.span.clone(), |start| start..start + piece.len())
    }
}

/// A file of policies in Cedar's usual layout, comments kept.
pub fn format(source: &Source) -> Result<String, Problem> {
    // The formatter recurses as the parser does, so the limits come first.
    Policy::parse_all(source, false, &mut Vec::new())?;
    let layout = cedar_policy_formatter::Config { line_width: 100, indent_width: 2 };
    cedar_policy_formatter::policies_str_to_pretty(&source.text, &layout)
        .map_err(|error| Problem::new(source, None, error))
}

/// A text as a Cedar string.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.escape_debug()).replace("\\'", "'")
}

/// The range of each policy, found by a scan that cannot overflow the stack however deep the nesting is.
fn statements(source: &Source) -> Result<Vec<Range<usize>>, Problem> {
    let mut bytes = source.text.bytes().enumerate().peekable();
    let (mut spans, mut start, mut depth) = (Vec::new(), None, 0);
    while let Some((at, byte)) = bytes.next() {
        if byte == b'/' && bytes.next_if(|(_, next)| *next == b'/').is_some() {
            bytes.find(|(_, byte)| matches!(byte, b'\n' | b'\r'));
            continue;
        }
        start = start.or(byte.is_ascii_graphic().then_some(at));
        match byte {
            b'"' => {
                while let Some((_, byte)) = bytes.next().filter(|(_, byte)| *byte != b'"') {
                    bytes.next_if(|_| byte == b'\\');
                }
            }
            // The braces of `when` are not a level of the condition.
            b'(' | b'[' | b'{' if depth > MAX_NESTING => {
                let message = format!("the policy is nested more than {MAX_NESTING} levels deep");
                return Err(Problem::new(source, Some(at..at + 1), message).help("split it into several policies"));
            }
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b';' => spans.extend(start.take().map(|start| start..at + 1)),
            _ => {}
        }
    }
    Ok(spans)
}

fn problem(source: &Source, error: &dyn Diagnostic, hint: &str) -> Problem {
    let label = error.labels().and_then(|mut labels| labels.next());
    let span = label.as_ref().map(|label| label.offset()..label.offset() + label.len());
    let help = error.help().map(|help| help.to_string()).or_else(|| label?.label().map(str::to_owned));
    Problem::new(source, span, error).help(help.as_deref().unwrap_or(hint))
}
