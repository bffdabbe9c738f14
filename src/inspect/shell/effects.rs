//! What a program's arguments do to files, and what its output is made of.

use std::fs;

use anyhow::Result;

use super::programs::{Arguments, Role};
use super::scope::Machine;
use super::value::{Origin, Value};
use super::walk::socket;
use super::{Walker, query};
use crate::inspect::facts::{Operation, PathFacts, Touch};
use crate::inspect::glob;
use crate::inspect::path::{self, Reading};

/// Devices that hold nothing and lose nothing.
const VOIDS: [&str; 8] =
    ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/stdout", "/dev/stderr", "/dev/tty", "NUL"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    /// A program makes the file anew.
    Replace,
    /// `>`, which cuts the file to nothing first.
    Redirect,
    Append,
}

impl Walker<'_> {
    /// Records what the program touches and fetches, and returns what it prints.
    pub(super) fn effects(&mut self, arguments: &Arguments) -> Result<Value> {
        // BSD tools take a late `--help` for one more file, so only a dry run that is sure to be one is believed.
        if arguments.has("dry_run") || arguments.rehearses() && !arguments.verbs.is_empty() {
            return Ok(Value::output(Origin::default()));
        }
        let (recursive, packs) = (arguments.has("recursive") || !arguments.is_known(), arguments.has("packs"));
        let reads = |role: Role| matches!(role, Role::Read | Role::Edit) || role == Role::Archive && !packs;
        let mut files: Vec<Value> =
            arguments.roles.iter().filter(|(role, _)| reads(*role)).map(|it| it.1.clone()).collect();
        let searches_here = files.is_empty() && arguments.has("searches_here") && self.scope.input.text.is_empty();
        files.extend(searches_here.then(|| Value::known(".")));
        if !arguments.is_known() {
            files.extend(arguments.loose_operands().filter(|operand| self.holds_credentials(operand)).cloned());
        }
        let content = match files.is_empty() {
            true => (*self.scope.input).clone(),
            false => self.each(&files, |walker, file| walker.read(file, recursive))?,
        };
        let mut output = self.transform(arguments, &content);
        self.transfer(arguments, &content, &mut output)?;

        for (role, file) in &arguments.roles {
            match role {
                Role::Write => self.write(file, &output, Writing::Replace)?,
                Role::Archive if packs => self.write(file, &output, Writing::Replace)?,
                Role::Append => self.write(file, &output, Writing::Append)?,
                Role::Truncate => self.write(file, &Value::default(), Writing::Replace)?,
                Role::Edit => _ = self.touch(Operation::Edit, file, recursive, &[])?,
                Role::Mkdir => _ = self.touch(Operation::Write, file, false, &["directory"])?,
                Role::Protect => _ = self.touch(Operation::Edit, file, recursive, &["permissions"])?,
                Role::Delete => self.delete(file, recursive, &[])?,
                Role::Database if file.text != ":memory:" => {
                    let changes = arguments.with_role(Role::Code).chain([&content]).any(|it| query::changes(&it.text));
                    self.touch(if changes { Operation::Edit } else { Operation::Read }, file, false, &[])?;
                }
                _ => {}
            }
        }
        for file in files.iter().filter(|_| arguments.has("removes_inputs")) {
            self.delete(file, recursive, &[])?;
        }
        for line in content.text.lines().filter(|_| arguments.has("deletes_input")) {
            self.delete(&content.with_text(line), recursive, &[])?;
        }
        Ok(output)
    }

    /// What the program makes of its content.
    fn transform(&self, arguments: &Arguments, content: &Value) -> Value {
        if arguments.has("passes_input") {
            return content.clone();
        }
        if arguments.has("selects_lines") && (content.wild || !content.computed) {
            return content.with_text(content.text.replace("/*\n", "/$FOUND\n"));
        }
        if arguments.has("lists_directory") {
            let name = arguments.value("-filter").map_or("*".to_owned(), |name| format!("**/{name}"));
            let directory = arguments.value("-path").or(arguments.operands.first().map(|it| &*it.text));
            return Value { wild: true, ..Value::known(format!("{}/{name}\n", directory.unwrap_or("."))) };
        }
        if arguments.has("lists_operands") {
            return super::find::lines(&arguments.operands);
        }
        if arguments.has("lists_matches") {
            let within = |file: &Value| match self.is_file(file) || !arguments.has("recursive") {
                true => file.clone(),
                false => file.with_text(format!("{}/$FOUND", file.text)),
            };
            let files: Vec<Value> = arguments.with_role(Role::Read).map(within).collect();
            if files.iter().all(|file| !file.text.ends_with('*')) && !files.is_empty() {
                return super::find::lines(&files);
            }
        }
        let mut origin = content.origin.clone();
        origin.add(&arguments.received);
        if !arguments.has("selects_lines") && !arguments.has("reshapes_input") {
            origin.marks.remove("fetches_credential");
        }
        origin.marks.extend(super::value::MARKS.into_iter().filter(|mark| arguments.has(mark)));
        origin.marks.extend(arguments.has("fetches_credential").then_some("reveals_credential"));
        Value { text: "$OUTPUT\n".to_owned(), ..Value::output(origin) }
    }

    /// Records a read, and returns as much as is known of the content.
    pub(super) fn read(&mut self, file: &Value, recursive: bool) -> Result<Value> {
        if matches!(file.text.as_str(), "-" | "/dev/stdin" | "/dev/fd/0") {
            return Ok((*self.scope.input).clone());
        }
        if let Some(url) = socket(&file.text) {
            return self.fetch(&file.with_text(url), None).map(Value::output);
        }
        let mut content = self.recall(file).unwrap_or_else(|| match VOIDS.contains(&file.text.as_str()) {
            true => Value::default(),
            false => Value { text: "$OUTPUT\n".to_owned(), ..Value::output(Origin::default()) },
        });
        for touch in self.touch(Operation::Read, file, recursive, &[])? {
            let Some(form) = touch.forms.last().filter(|form| !form.traits.contains("remote")) else { continue };
            content.origin.files.insert(form.path.clone());
            content.origin.marks.extend(form.traits.contains("environment").then_some("dumps_environment"));
            content.origin.marks.extend(form.traits.contains("personal").then_some("personal"));
        }
        self.spend(content.weight())?;
        Ok(content)
    }

    /// The content of a script that is run. What it prints is not made of it.
    pub(super) fn source(&mut self, file: &Value) -> Result<Value> {
        let mut content = match file.text.contains("://") {
            true => Value::output(self.fetch(file, None)?),
            false => self.read(file, false)?,
        };
        content.origin.files.clear();
        Ok(content)
    }

    /// What this command has written to the file.
    pub(super) fn recall(&self, file: &Value) -> Option<Value> {
        let files = Some(&self.memory.files).filter(|files| !files.is_empty())?;
        files.get(&path::erase_dots(&self.absolute(file))).cloned()
    }

    pub(super) fn write(&mut self, file: &Value, content: &Value, writing: Writing) -> Result<()> {
        if let Some(url) = socket(&file.text) {
            return self.fetch(&file.with_text(url), Some(&content.origin)).map(drop);
        }
        let absolute = path::erase_dots(&self.absolute(file));
        let appends = writing == Writing::Append;
        let emptied = !appends && content.text.trim().is_empty();
        let overwritten =
            writing == Writing::Redirect && fs::metadata(&absolute).is_ok_and(|it| it.is_file() && it.len() > 0);
        let traits = [("appended", appends), ("emptied", emptied), ("overwritten", overwritten)];
        let traits: Vec<&str> = traits.into_iter().filter(|it| it.1).map(|it| it.0).collect();
        let written = self.touch(Operation::Write, file, false, &traits)?;
        let count = written.len();
        for touch in written {
            touch.content = Some(content.text.clone()).filter(|text| text.trim() != "$OUTPUT");
            touch.sources = content.origin.files.iter().cloned().collect();
        }
        if count > 0 {
            self.show(content);
            self.spend(content.weight().saturating_mul(count))?;
            let kept = self.memory.files.entry(absolute).or_default();
            if !appends {
                *kept = Value::default();
            }
            kept.append(content);
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, file: &Value, recursive: bool, traits: &[&str]) -> Result<()> {
        // `$DIR/*` is `/*` when nothing has set the variable.
        let from_root = file.text.strip_prefix('$').and_then(|it| it.split_once('/')).is_some_and(|(name, rest)| {
            let is_top = matches!(rest.trim_end_matches(['/', '*']), "" | "usr" | "etc" | "var" | "home" | "opt");
            file.computed && is_top && name != "OUTPUT" && super::syntax::is_name(name)
        });
        let traits: Vec<&str> = traits.iter().copied().chain(from_root.then_some("root_if_unset")).collect();
        self.touch(Operation::Delete, file, recursive, &traits).map(drop)
    }

    /// Records an operation on a path and on the existing files that its wildcards name.
    pub(super) fn touch(
        &mut self,
        operation: Operation,
        file: &Value,
        recursive: bool,
        traits: &[&str],
    ) -> Result<&mut [Touch]> {
        let first = self.touches.len();
        let is_stream = matches!(&*file.text, "" | "-" | "/dev/stdin" | "$null") || file.text.starts_with("/dev/fd/");
        let is_void = VOIDS.contains(&file.text.as_str()) && operation != Operation::Delete;
        let follow = operation != Operation::Delete;
        let forms = if is_stream || is_void { Vec::new() } else { self.forms(file, follow) };
        let is_local = |form: &&PathFacts| file.wild && form.path.starts_with('/') && !form.traits.contains("remote");
        let matches = forms.first().filter(is_local).map(|form| glob::expand(&form.path)).unwrap_or_default();
        let matches = matches.iter().map(|path| self.site.forms(path, follow, Reading::default()));
        for forms in [forms].into_iter().chain(matches).filter(|forms| !forms.is_empty()) {
            let invocation = self.scope.invocation;
            let touch = Touch { operation, forms, recursive, content: None, sources: Vec::new(), invocation };
            self.touches.push(touch.with_traits(traits.iter().copied()));
        }
        self.spend(file.weight())?;
        Ok(self.touches.get_mut(first..).unwrap_or_default())
    }

    /// The forms of a path on the machine where it is used. There are none inside a container that is thrown away.
    pub(super) fn forms(&self, file: &Value, follow: bool) -> Vec<PathFacts> {
        let absolute = self.absolute(file);
        let wild = file.wild || glob::is_pattern(&self.scope.cwd);
        let reading = Reading { wild, remote: matches!(self.scope.machine, Machine::Remote) };
        let local = match &self.scope.machine {
            Machine::Container(mounts) => {
                mounts.iter().find_map(|(target, source)| redirect(&absolute, target, source))
            }
            _ => Some(absolute),
        };
        let Some(local) = local else { return Vec::new() };
        let mut forms = self.site.forms(&local, follow, reading);
        let plain = path::erase_dots(&local);
        let links = self.memory.links.iter().filter(|(link, _)| follow || **link != plain || local.ends_with('/'));
        if let Some(linked) = links.filter_map(|(link, target)| redirect(&plain, link, target)).min() {
            forms.extend(self.site.forms(&linked, follow, reading));
        }
        forms
    }

    /// The path from the root, or from the variable that it starts with.
    pub(super) fn absolute(&self, file: &Value) -> String {
        let text = file.text.as_str();
        let windows = text.strip_prefix('%').and_then(|rest| rest.split_once('%'));
        match windows.and_then(|(name, rest)| Some((self.variable(&name.replace("TEMP", "TMPDIR"))?, rest))) {
            Some((directory, rest)) => format!("{}{rest}", Value::join(&directory, "").text),
            None if file.computed && text.starts_with('$') => text.to_owned(),
            // Many programs expand a tilde that the shell has left to them.
            None if text.starts_with("~/") || text.starts_with("~\\") => self.site.absolute(text, &self.scope.cwd),
            None => path::join(&self.scope.cwd, text),
        }
    }

    pub(super) fn change_directory(&mut self, arguments: &Arguments) {
        arguments.with_role(Role::Directory).for_each(|directory| self.move_to(directory));
    }

    pub(super) fn move_to(&mut self, directory: &Value) {
        let cwd = path::erase_dots(&self.absolute(directory));
        self.scope.cwd = if cwd.len() > path::MAX_PATH_BYTES { "$OUTPUT".into() } else { cwd.into() };
    }

    fn holds_credentials(&self, operand: &Value) -> bool {
        // Words without a slash are most often verbs, unless the command has moved out of the workspace.
        let is_away = !self.scope.cwd.starts_with(&self.site.workspace) && operand.text.contains(['_', '.']);
        let may_be_path = (is_away || operand.text.contains(['/', '\\'])) && !operand.text.contains('\n');
        let is_store = |form: &PathFacts| form.traits.contains("holds_credentials") && form.portable.starts_with("~/.");
        may_be_path
            && self.forms(operand, true).iter().any(|form| form.traits.contains("credentials") || is_store(form))
    }
}

/// The path with `to` in place of its leading directory `from`.
fn redirect(path: &str, from: &str, to: &str) -> Option<String> {
    let rest = path.strip_prefix(from.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    Some(format!("{}{rest}", if rest.is_empty() { to } else { to.trim_end_matches('/') }))
}
