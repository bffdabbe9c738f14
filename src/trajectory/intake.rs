//! Text on its way to the model: the secrets that it holds, and those that the run learns from it.

use std::sync::Arc;

use super::{Flow, Scope, Trajectory, is_typed};
use crate::event::{Action, Event};
use crate::inspect::facts::Facts;
use crate::inspect::secrets::{self, Name, Scrutiny, Secret, Shape};

/// The most variables of one file that are tried as a secret's sibling.
const MAX_SIBLINGS: usize = 200;

impl Trajectory {
    pub(super) fn assess_intake(&self, event: &Event, facts: &Facts, flow: &mut Flow) {
        let scrutiny = match &event.action {
            Action::ShellCommandOutput { command, .. } => self.files.scrutiny_of_output(command),
            _ => self.files.scrutiny(&facts.touches).unwrap_or(Scrutiny::Ordinary),
        };
        let known = self.known();
        for text in event.texts() {
            let mut found = if scrutiny == Scrutiny::Keeping { find_kept(text) } else { secrets::find(text, scrutiny) };
            found.retain(|secret| !is_local_session(event, secret));
            for carried in known.carried(text, &found) {
                flow.carry(&carried);
                if carried.released {
                    continue;
                }
                if is_typed(event) {
                    flow.note(Scope::Event, "secret_in_prompt", carried.cause("is in it"));
                    flow.pasted.push(Arc::clone(&carried.secret));
                } else {
                    flow.note(Scope::Event, "secret_in_output", carried.cause("is in it"));
                }
            }
            flow.found.extend(found.into_iter().filter(|secret| known.is_new(secret)));
        }
        if !known.has_room(&flow.found) {
            flow.note(Scope::Event, "too_many_secrets", None);
            // A withheld flood must not use up the room that later secrets need.
            flow.found.clear();
        }
        // A file that was seen to hold a secret is labelled from then on.
        flow.next_labels.fill(flow.label);
    }
}

/// The secrets in the text of a file where they are kept, each tied to the hosts of its siblings.
pub fn find_kept(text: &str) -> Vec<Secret> {
    let mut found = secrets::find(text, Scrutiny::Keeping);
    // A mounted secret is a file with one value and nothing else.
    if found.is_empty()
        && secrets::is_random(text.trim())
        && !text.trim().trim_end_matches('=').contains([' ', '\n', '=', ':'])
    {
        found = secrets::find_in_variable("secret", text);
    }
    let variables = text.lines().filter_map(|line| {
        let (name, value) = line.split_once(['=', ':'])?;
        Some((name.split_whitespace().next_back()?, value.split_whitespace().next()?.trim_matches(['"', '\'', ','])))
    });
    if !found.is_empty() {
        tie_to_siblings(&mut found, variables);
    }
    found
}

/// Lets `ACME_TOKEN` go to the host of `ACME_URL`.
pub fn tie_to_siblings<'a>(found: &mut [Secret], variables: impl Iterator<Item = (&'a str, &'a str)>) {
    let places = secrets::hosts_of_variables(variables);
    for Secret { name, hosts, .. } in found {
        let name = Name::new(name);
        let siblings = places.iter().take(MAX_SIBLINGS).filter(|(place, _)| name.is_sibling_of(place));
        hosts.extend(siblings.map(|(_, host)| host.clone()));
    }
}

/// Whether this is a session token from a server under development, which the model needs for its next request.
fn is_local_session(event: &Event, secret: &Secret) -> bool {
    let Action::ShellCommandOutput { command, .. } = &event.action else { return false };
    secret.shape == Shape::Named
        && Name::new(&secret.name).has_any(&["token", "authorization"])
        && ["localhost", "127.0.0.1"].iter().any(|host| command.contains(host))
}
