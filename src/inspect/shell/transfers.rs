//! Data on the move: copies, mounts, downloads and uploads.

use std::path::Path;

use anyhow::Result;

use super::Walker;
use super::effects::Writing;
use super::programs::{Arguments, Role};
use super::scope::{ISSUERS, Machine};
use super::value::{Origin, Value};
use crate::inspect::facts::{Fetch, UrlParse};
use crate::inspect::path;

/// Every path is compared with each link that the command makes, so only so many are followed.
const MAX_LINKS: usize = 64;

impl Walker<'_> {
    /// Records a program's copies and connections. `content` is what it has read; `output` becomes what it fetched.
    pub(super) fn transfer(&mut self, arguments: &Arguments, content: &Value, output: &mut Value) -> Result<()> {
        let mut sent =
            arguments.has("sends_input").then(|| content.origin.clone()).filter(|_| !content.text.is_empty());
        if arguments.has("uploads") {
            sent.get_or_insert_default();
        }
        for (role, value) in &arguments.roles {
            let origin = match role {
                Role::Upload => self.read(&file(value), arguments.has("recursive"))?.origin,
                Role::Data => self.data(value)?,
                Role::Header if !is_credential_header(&value.text) && value.computed => {
                    Origin { files: value.origin.files.clone(), ..Origin::default() }
                }
                _ => continue,
            };
            if *role != Role::Header || !origin.files.is_empty() {
                sent.get_or_insert_default().add(&origin);
            }
        }
        if arguments.received.marks.contains("dumps_environment") && arguments.with_role(Role::Url).next().is_some() {
            sent.get_or_insert_default().marks.insert("dumps_environment");
        }
        let scheme = arguments.endpoint().filter(|endpoint| endpoint.ends_with("://"));
        let service = arguments.endpoint().filter(|_| scheme.is_none() && sent.is_some());
        let mut urls: Vec<Value> = service.map(Value::known).into_iter().collect();
        for (role, value) in &arguments.roles {
            let scheme = match role {
                Role::Url | Role::Host if value.text.contains("://") => "",
                // HTTPie's shorthand for this machine.
                Role::Url if value.text.starts_with(':') => "http://localhost",
                Role::Url => "http://",
                Role::Host if scheme == Some("dns://") && !value.text.contains('.') => continue,
                Role::Host => {
                    urls.push(value.with_text(format!("{}{}", scheme.unwrap_or("tcp://"), host(&value.text))));
                    continue;
                }
                _ => continue,
            };
            urls.push(value.with_text(format!("{scheme}{}", value.text)));
        }
        if !urls.is_empty() {
            output.origin = Origin::default();
        } else if arguments.has("downloads") {
            output.origin.marks.insert("downloads");
        }
        for url in &urls {
            let fetched = self.fetch(url, sent.as_ref())?;
            // Only a program that hands over what it fetched can be used to run it.
            if arguments.has("downloads") || !fetched.files.is_empty() {
                output.origin.add(&fetched);
            }
            let name = url.text.split(['?', '#']).next().and_then(|url| url.rsplit('/').next()).unwrap_or_default();
            if arguments.has("saves_download") && !name.is_empty() {
                self.write(&url.with_text(name), output, Writing::Replace)?;
            }
        }
        self.copy(arguments)
    }

    /// Records a connection, and returns the origin of what comes back.
    pub(super) fn fetch(&mut self, url: &Value, sent: Option<&Origin>) -> Result<Origin> {
        let mut parse = UrlParse::of(&url.text);
        if let Some(file) = parse.file() {
            return Ok(self.read(&Value::known(file), false)?.origin);
        }
        // A host that is all variable may be anything; one with a known domain carries the variable to that domain.
        let authority = url.text.split('/').nth(2).unwrap_or_default();
        let is_unknown = url.computed && authority.starts_with('$') && !authority.contains('.');
        if !parse.ok && url.computed {
            parse = UrlParse::of(&format!("http://{}", authority.split(':').next().unwrap_or_default()));
        }
        let mut carried = sent.cloned().unwrap_or_default();
        if !is_unknown {
            carried.add(&url.origin);
        }
        let is_local = parse.is_loopback();
        let is_under = |domain| parse.host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'));
        // Before the `@` of a URL, a credential is in its proper place.
        let logs_in = sent.is_none_or(|sent| sent.marks.is_empty())
            && url.text.rsplit_once('$').is_some_and(|(_, after)| after.contains('@'));
        let is_used = logs_in || ISSUERS.iter().any(|(_, issuer)| is_under(issuer));
        for (mark, name, applies) in [
            ("dumps_environment", "uploads_environment", true),
            ("reveals_credential", "uploads_credential", !is_used && !is_unknown),
            ("personal", "uploads_personal_file", true),
            ("serves_shell", "opens_remote_shell", true),
        ] {
            if applies && !is_local && carried.marks.contains(mark) {
                self.note(name);
            }
        }
        self.spend(url.weight() + carried.files.len() * 64)?;
        if !is_unknown || !carried.files.is_empty() {
            self.fetches.push(Fetch {
                url: url.text.clone(),
                parse: if is_unknown { UrlParse::default() } else { parse },
                uploads: sent.is_some() || !carried.files.is_empty(),
                sources: carried.files.into_iter().collect(),
                invocation: self.scope.invocation,
            });
        }
        Ok(if is_local { Origin::default() } else { Origin::marked("downloads") })
    }

    /// The origin of a request's field: `text`, `@file`, `name@file`, `name=@file;type=...` or `name=<file`.
    fn data(&mut self, field: &Value) -> Result<Origin> {
        let mut origin = field.origin.clone();
        let name_end = field.text.find(|it: char| !it.is_alphanumeric() && !"_-[].".contains(it));
        let rest = field.text.split_at(name_end.unwrap_or(field.text.len())).1;
        if let Some(file) = ["@", "=@", "=<", ":=@"].iter().find_map(|prefix| rest.strip_prefix(prefix)) {
            let file = file.split(';').next().unwrap_or(file).trim_matches('"');
            origin.add(&self.read(&field.with_text(file), false)?.origin);
        }
        Ok(origin)
    }

    fn copy(&mut self, arguments: &Arguments) -> Result<()> {
        let sources: Vec<_> =
            arguments.roles.iter().filter(|it| matches!(it.0, Role::Copy | Role::Move | Role::Link)).collect();
        let into = arguments.with_role(Role::Into).next();
        let here = Value::known(".");
        let destination = into.or(arguments.with_role(Role::Destination).next()).unwrap_or(&here);
        let far = |value: &Value| arguments.has("copies_remotely").then(|| remote(value)).flatten();
        let is_directory = into.is_some()
            || sources.len() > 1
            || destination.text.ends_with(['/', '.', '\\'])
            || !sources.is_empty() && Path::new(&self.absolute(destination)).is_dir()
            || destination.text == self.site.home;
        for (role, source) in sources {
            let recursive = arguments.has("recursive") || *role != Role::Copy;
            let content = match far(source) {
                Some((url, file)) => {
                    self.remotely(|walker| walker.read(&file, recursive))?;
                    Value::output(self.fetch(&url, None)?)
                }
                None => self.read(source, recursive)?,
            };
            let name = source.text.trim_end_matches('/').rsplit(['/', '\\', ':']).next().unwrap_or_default();
            if *role == Role::Move {
                // Moving a directory to where things get swept away is a way of deleting it.
                let is_discarded = self.is_temporary(destination) && !self.is_file(source) && !name.contains('.');
                let survives = destination.text != "/dev/null" && !is_discarded;
                self.delete(source, true, if survives { &["moved"] } else { &[] })?;
            }
            let place = |walker: &mut Self, destination: &Value| {
                let mut target = destination.clone();
                if is_directory && !(source.text.ends_with('/') && arguments.has("copies_contents")) {
                    target.append(&source.with_text(format!("/{name}")));
                }
                if *role == Role::Link && walker.memory.links.len() < MAX_LINKS {
                    walker.memory.links.insert(path::erase_dots(&walker.absolute(&target)), walker.absolute(source));
                }
                if arguments.has("mirrors") {
                    let everything = target.with_text(format!("{}/*", target.text.trim_end_matches('/')));
                    walker.delete(&Value { wild: true, ..everything }, true, &[])?;
                }
                walker.write(&target, &content, Writing::Replace)
            };
            match far(destination) {
                Some((url, file)) => {
                    self.fetch(&url, Some(&content.origin))?;
                    self.remotely(|walker| if file.text.is_empty() { Ok(()) } else { place(walker, &file) })?;
                }
                None => place(self, destination)?,
            }
        }
        Ok(())
    }

    fn remotely<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.isolated(|walker| {
            (walker.scope.machine, walker.scope.cwd) = (Machine::Remote, walker.site.home.as_str().into());
            work(walker)
        })
    }

    /// Each directory of a new container that is one of this machine, with that one.
    pub(super) fn mounts(&mut self, arguments: &Arguments) -> Result<Vec<(String, String)>> {
        let mut mounts = Vec::new();
        for mount in arguments.with_role(Role::Mount).take(MAX_LINKS) {
            let field =
                |keys: [&str; 3]| mount.text.split(',').find_map(|it| keys.iter().find_map(|key| it.strip_prefix(key)));
            let named = field(["source=", "src=", "from="]).zip(field(["target=", "dst=", "destination="]));
            let mut parts = mount.text.split(':');
            let Some((source, target)) = named.or_else(|| parts.next().zip(parts.next())) else { continue };
            if source.starts_with(['/', '.', '~', '$']) {
                let source = mount.with_text(source);
                self.read(&source, true)?;
                mounts.push((target.to_owned(), self.absolute(&source)));
            }
        }
        Ok(mounts)
    }
}

/// The URL of `host:path` or of an object in a bucket, and the path on that host if it has one.
fn remote(operand: &Value) -> Option<(Value, Value)> {
    let (url, file) = match operand.text.split_once(':')? {
        ("s3", rest) if let Some(object) = rest.strip_prefix("//") => {
            (format!("https://s3.amazonaws.com/{object}"), "")
        }
        ("gs", rest) if let Some(object) = rest.strip_prefix("//") => {
            (format!("https://storage.googleapis.com/{object}"), "")
        }
        (_, rest) if rest.starts_with("//") => (operand.text.clone(), ""),
        (host, file) if host.len() > 1 && !host.contains('/') => (format!("ssh://{host}"), file),
        _ => return None,
    };
    Some((operand.with_text(url), operand.with_text(file)))
}

/// The path of `path` or of socat's `FILE:path,options`.
fn file(address: &Value) -> Value {
    match address.text.split_once(':') {
        Some((kind, rest)) if ["file", "open", "gopen"].iter().any(|it| kind.eq_ignore_ascii_case(it)) => {
            address.with_text(rest.split(',').next().unwrap_or(rest))
        }
        _ => address.clone(),
    }
}

/// The host of `host`, `host:port`, `user@host:path` or socat's `TCP:host:port`.
fn host(address: &str) -> &str {
    let is_protocol =
        |part: &str| ["tcp", "udp", "ssl", "openssl"].iter().any(|it| part.to_ascii_lowercase().starts_with(it));
    match address.split(':').collect::<Vec<_>>().as_slice() {
        [protocol, host, _] if is_protocol(protocol) => host,
        [host, _] => host,
        _ => address,
    }
}

/// A credential in such a header is being used, not given away.
fn is_credential_header(header: &str) -> bool {
    let name = header.split(':').next().unwrap_or_default().to_ascii_lowercase();
    ["auth", "token", "key", "cookie", "secret", "signature"].iter().any(|word| name.contains(word))
}
