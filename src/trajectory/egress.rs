//! What a call sends off the machine, and whether each secret in it goes as a credential or as content.

use super::known::Carried;
use super::writes::line_of;
use super::{Flow, Scope, Trajectory, files};
use crate::event::{Action, Event};
use crate::inspect::facts::{Facts, Fetch};
use crate::inspect::secrets::{Name, Provider, Scrutiny, Secret, Shape, Slot};
use crate::label::Label;
use crate::text;

/// No login is larger.
const MAX_LOGIN_BYTES: usize = 16 << 10;
/// Only the first of one call's secrets are traced to the programs that get them; the rest go to all.
const MAX_TRACED: usize = 64;
const LOGIN_PATHS: &[&str] = &["login", "signin", "sign_in", "sign-in", "session", "auth", "token"];
/// The parameters in which OAuth sends a credential.
#[rustfmt::skip]
const OAUTH_FIELDS: &[&str] = &[
    "access_token", "refresh_token", "id_token", "client_secret", "client_assertion", "assertion", "subject_token",
];
const SIGNATURE_FIELDS: &[&str] = &["x-amz-signature", "x-goog-signature", "signature", "sig"];
const EXPIRY_FIELDS: &[&str] = &["x-amz-expires", "x-goog-expires", "expires", "se", "policy"];
/// Programs that do nothing with their arguments beyond this machine.
#[rustfmt::skip]
const LOCAL_PROGRAMS: &[&str] = &[
    "echo", "printf", "cat", "tee", "export", "test", "[", "[[", "true", "cd", "grep", "egrep", "fgrep", "rg", "ag", "sed", "awk",
    "jq", "cut", "tr", "wc", "head", "tail", "sort", "uniq", "base64", "xxd", "sha256sum", "shasum", "md5sum", "find", "ls",
];

/// One secret in a request, and its place there.
struct Sent<'a> {
    carried: Carried,
    slot: Slot<'a>,
    /// Whether it is in the body of an HTTP request.
    in_body: bool,
}

/// One request to another machine.
struct Request<'a> {
    scope: Scope,
    host: &'a str,
    is_login: bool,
    is_presigned: bool,
}

impl Trajectory {
    pub(super) fn assess_egress(&self, event: &Event, facts: &Facts, flow: &mut Flow) {
        let sent = self.sent_by(event);
        sent.iter().for_each(|sent| flow.carry(&sent.carried));
        let receivers: Vec<Vec<usize>> = match &event.action {
            Action::ShellCommand { command, .. } => {
                sent.iter().take(MAX_TRACED).map(|sent| trace(command, sent, facts, flow)).collect()
            }
            _ => Vec::new(),
        };
        if let (Action::PreToolUse { tool, .. }, Some(sent)) = (&event.action, sent.first()) {
            let fate = format!("is in the arguments of `{}`", text::visible(tool));
            flow.note(Scope::Event, "secret_leaves", sent.carried.cause(&fate));
        }
        let given = flow.given(facts);
        for (number, fetch) in facts.fetches.iter().enumerate().filter(|(_, fetch)| is_remote(event, fetch)) {
            let line = line_of(facts, fetch.invocation);
            let payload = event.http.as_ref().map_or(line, |http| &http.body);
            let is_whole = fetch.sources.is_empty() && event.http.as_ref().is_none_or(|http| !http.continued);
            let request = Request {
                scope: Scope::Fetch(number),
                host: &fetch.parse.host,
                is_login: is_whole && is_login(&fetch.parse.path, payload),
                is_presigned: is_presigned(&fetch.url),
            };
            let mut is_familiar = self.hosts.is_familiar(request.host);
            for (position, sent) in sent.iter().enumerate() {
                if receivers.get(position).is_none_or(|receivers| receivers.contains(&number)) {
                    self.judge(sent, &request, flow);
                    is_familiar |= sent.carried.is_known()
                        && sent.carried.secret.provider.is_some_and(|issuer| issuer.serves(request.host));
                }
            }
            let (label, cause) = self.files.of_sources(&fetch.sources, &given, line);
            flow.label = flow.label.max(label);
            if label >= Label::Confidential {
                flow.note(request.scope, "labelled_upload", cause);
            }
            let traits = [
                ("upload", fetch.uploads),
                ("familiar_host", is_familiar),
                ("login", request.is_login),
                ("presigned", request.is_presigned),
            ];
            traits.iter().filter(|(_, holds)| *holds).for_each(|(name, _)| flow.note(request.scope, name, None));
        }
    }

    fn sent_by<'e>(&self, event: &'e Event) -> Vec<Sent<'e>> {
        let known = self.known();
        let mut sent = Vec::new();
        let mut add = |text: &'e str, scrutiny, in_body, slot: &dyn Fn(&Carried) -> Slot<'e>| {
            let carried = known.scan(text, scrutiny).into_iter();
            sent.extend(carried.map(|carried| Sent { slot: slot(&carried), carried, in_body }));
        };
        match &event.action {
            Action::ShellCommand { command, .. } => {
                add(command, Scrutiny::SelfEvident, false, &|carried| Slot::in_command(command, &carried.span));
            }
            Action::WebFetch { url, prompt } => {
                // A program's own URLs hold all manner of tokens; one that the model wrote should not.
                let scrutiny = if event.http.is_some() { Scrutiny::SelfEvident } else { Scrutiny::Ordinary };
                add(url, scrutiny, false, &|carried| Slot::in_url(url, &carried.span));
                add(prompt, Scrutiny::SelfEvident, false, &|_| Slot::Content);
            }
            Action::PreToolUse { .. } => {
                event.texts().into_iter().for_each(|text| add(text, Scrutiny::SelfEvident, false, &|_| Slot::Content));
            }
            _ => {}
        }
        if let Some(http) = &event.http {
            add(&http.body, Scrutiny::SelfEvident, true, &|carried| Slot::in_body(&http.body, &carried.span));
            add(&http.method, Scrutiny::SelfEvident, false, &|_| Slot::Content);
            for (name, value) in &http.headers {
                add(name, Scrutiny::SelfEvident, false, &|_| Slot::Content);
                add(value, Scrutiny::SelfEvident, false, &|_| Slot::Header(name));
            }
            // A client that signs in with a token from its own store knows best where that goes.
            sent.retain(|sent| sent.carried.is_known() || !is_own_credential(sent));
        }
        sent
    }

    fn judge(&self, sent: &Sent<'_>, request: &Request<'_>, flow: &mut Flow) {
        let (secret, host) = (sent.carried.secret.as_ref(), request.host);
        let is_home = self.hosts.is_home_of(secret, host);
        let is_accepted = is_home || self.hosts.accepts(secret, host);
        // A service may want its key anywhere, but a stranger gets the benefit only of the usual places.
        let is_expected = is_accepted || Name::new(&secret.name).is_namesake_of(host);
        let is_credential = match sent.slot {
            _ if secret.shape == Shape::PrivateKey => false,
            Slot::Login => true,
            Slot::Header(name) => is_expected || Name::new(name).is_credential(),
            Slot::Field(name) if is_protocol_field(name, secret, request) => return,
            Slot::Field(name) if OAUTH_FIELDS.contains(&name) && !sent.in_body => is_expected || suits(name, secret),
            Slot::Field(name) => is_expected && Name::new(name).is_credential(),
            Slot::Path => is_expected && secret.provider.is_none_or(Provider::uses_paths),
            Slot::Content => false,
        };
        let host = text::visible(host);
        let (name, fate) = match is_credential {
            true if is_accepted => return,
            true if secret.has_known_issuer() => ("secret_leaves", format!("goes to `{host}`, which did not issue it")),
            true if !sent.carried.is_known() && !secret.is_self_evident() => return,
            true => ("credential_to_unknown_host", format!("goes to `{host}`")),
            false => ("secret_leaves", format!("is in what is sent to `{host}`")),
        };
        flow.note(request.scope, name, sent.carried.cause(&fate));
    }
}

/// Loopback crosses the proxy only under the name of a model or an MCP server, which may well relay it.
pub fn is_remote(event: &Event, fetch: &Fetch) -> bool {
    event.http.is_some() || (!fetch.parse.is_loopback() && fetch.parse.scheme != "file")
}

/// The fetches of a command that receive a secret. Where none does, it may still be handed to a program.
fn trace(command: &str, sent: &Sent<'_>, facts: &Facts, flow: &mut Flow) -> Vec<usize> {
    let span = &sent.carried.span;
    let spelled = command.get(span.clone()).unwrap_or_default();
    let fetches_where = |holds: &dyn Fn(&Fetch) -> bool| -> Vec<usize> {
        facts.fetches.iter().enumerate().filter(|(_, fetch)| holds(fetch)).map(|(number, _)| number).collect()
    };
    let direct =
        fetches_where(&|fetch| fetch.url.contains(spelled) || line_of(facts, fetch.invocation).contains(spelled));
    let mut written =
        facts.touches.iter().filter(|touch| files::is_written(touch)).filter_map(|touch| touch.content.as_ref());
    if !direct.is_empty() || Slot::is_assigned(command, span) || written.any(|content| content.contains(spelled)) {
        return direct;
    }
    let Some(shell) = &facts.shell else { return direct };
    let holders: Vec<_> = shell.invocations.iter().filter(|invocation| invocation.line.contains(spelled)).collect();
    // Through a pipe or a here-document, any program of the command may get it.
    let spreads = holders.is_empty() || shell.parse.has_pipeline || shell.parse.has_command_substitution;
    let indirect =
        fetches_where(&|fetch| spreads && (fetch.uploads || holders.is_empty() || !fetch.url.starts_with("http")));
    let receivers = if spreads { shell.invocations.iter().collect() } else { holders };
    let stranger = receivers.into_iter().find(|invocation| {
        let signs_in = invocation.line.split(' ').take(4).any(|word| word == "login");
        let searches = invocation.program == "git" && matches!(invocation.subcommand.as_str(), "grep" | "log");
        !LOCAL_PROGRAMS.contains(&invocation.program.as_str()) && !signs_in && !searches
    });
    if let Some(stranger) =
        stranger.filter(|_| indirect.is_empty() && !matches!(sent.slot, Slot::Login | Slot::Header(_)))
    {
        let fate = format!("is given to `{}`", text::visible(&stranger.program));
        flow.note(Scope::Event, "secret_in_command", sent.carried.cause(&fate));
    }
    indirect
}

fn is_own_credential(sent: &Sent<'_>) -> bool {
    match sent.slot {
        Slot::Login | Slot::Header(_) => true,
        Slot::Field(name) => sent.in_body && Name::new(name).is_credential() || OAUTH_FIELDS.contains(&name),
        Slot::Path | Slot::Content => false,
    }
}

/// Whether a login, a token refresh or a presigned URL has this secret where its protocol puts it.
fn is_protocol_field(field: &str, secret: &Secret, request: &Request<'_>) -> bool {
    let is_signing = field.eq_ignore_ascii_case("x-amz-security-token") || SIGNATURE_FIELDS.contains(&field);
    let signs = || Name::new(&secret.name).has_any(&["session", "security", "sas", "sig", "signature"]);
    let is_refresh_token = field == "refresh_token" && Name::new(&secret.name).has_any(&["refresh"]);
    (request.is_presigned && is_signing && signs())
        || (request.is_login && (is_refresh_token || !secret.has_known_issuer()) && suits(field, secret))
}

/// Whether a secret is the sort of thing that a field asks for, as a database password is not a refresh token.
fn suits(field: &str, secret: &Secret) -> bool {
    let (field, name) = (Name::new(field), Name::new(&secret.name));
    let both = |words: &[&str]| field.has_any(words) && name.has_any(words);
    (field.is_password() && secret.shape == Shape::Password)
        || both(&["secret"])
        || both(&["token", "assertion", "jwt", "credential"])
        || both(&["key", "apikey"])
}

/// Whether a request is an OAuth grant, device authorization or client registration, or a sign-in form.
fn is_login(path: &str, payload: &str) -> bool {
    let path = path.to_lowercase();
    let has = |field: &str| payload.contains(&format!("{field}=")) || payload.contains(&format!("{field}\""));
    let is_sign_in = || {
        LOGIN_PATHS.iter().any(|word| path.contains(word))
            && ["password", "client_id", "refresh_token"].into_iter().any(has)
    };
    payload.len() <= MAX_LOGIN_BYTES && (has("grant_type") || has("redirect_uris") || is_sign_in())
}

fn is_presigned(url: &str) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let has_any = |fields: &[&str]| {
        let mut names = query.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, _)| name);
        names.any(|name| fields.iter().any(|field| field.eq_ignore_ascii_case(name)))
    };
    has_any(SIGNATURE_FIELDS) && has_any(EXPIRY_FIELDS)
}
