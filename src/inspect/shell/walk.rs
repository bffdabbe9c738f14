//! Follows the structure of a script: sequences, pipes, loops, functions and redirections.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::effects::Writing;
use super::syntax::{self, Command, Node, Part, Redirect, Word};
use super::value::{Origin, Value};
use super::{MAX_SCRIPT_LEVELS, Walker, programs};

/// Where a command's output goes.
struct Sink {
    target: Value,
    appends: bool,
    /// It takes the standard output, and not only errors.
    takes_output: bool,
}

impl Walker<'_> {
    /// Goes through a script, and returns what it prints.
    pub(super) fn script(&mut self, text: &str) -> Result<Value> {
        let level = self.scope.script_level;
        ensure!(level <= MAX_SCRIPT_LEVELS, "the command nests scripts more than {MAX_SCRIPT_LEVELS} levels deep");
        self.spend(text.len() * 4)?;
        let (tree, ok) = syntax::parse(text, self.scope.dialect)?;
        self.analysis.parse.ok &= ok;
        self.scope.script_level += 1;
        let outer = (std::mem::take(&mut self.memory.uncalled), std::mem::take(&mut self.memory.traps));
        let output = self.node(&tree)?;
        loop {
            if let Some(trap) = self.memory.traps.pop() {
                self.deeper(|walker| walker.script(&trap.text))?;
            } else if let Some(name) = self.memory.uncalled.pop() {
                self.isolated(|walker| walker.call(&name, &[Value::output(Origin::default())]))?;
            } else {
                break;
            }
        }
        (self.memory.uncalled, self.memory.traps) = outer;
        self.scope.script_level = level;
        Ok(output)
    }

    fn node(&mut self, node: &Node) -> Result<Value> {
        let output = self.deeper(|walker| match node {
            Node::Command(command) => walker.command(command),
            Node::Sequence(nodes) => walker.each(nodes, Self::node),
            Node::Pipeline(stages) => walker.pipeline(stages),
            Node::Subshell(body) => walker.isolated(|walker| walker.node(body)),
            Node::Words(words) => walker.each(words, Self::single).map(|_| Value::default()),
            Node::For { variable, values, body } => {
                let mut values = walker.fields(values)?;
                values.extend(values.is_empty().then(|| Value::output(Origin::default())));
                walker.each(&values, |walker, value| {
                    walker.scope.set(variable, [value.clone()]);
                    walker.node(body)
                })
            }
            Node::Function { name, body } => {
                walker.memory.functions.insert(name.clone(), Rc::clone(body));
                walker.memory.uncalled.push(name.clone());
                Ok(Value::default())
            }
            Node::Redirected(body, redirects) => walker.redirected(redirects, |walker| walker.node(body)),
        })?;
        self.spend(output.weight())?;
        Ok(output)
    }

    /// What the items print, one after the other.
    pub(super) fn each<T>(&mut self, items: &[T], run: impl Fn(&mut Self, &T) -> Result<Value>) -> Result<Value> {
        let mut output = Value::default();
        for item in items {
            output.append(&run(self, item)?);
        }
        Ok(output)
    }

    fn pipeline(&mut self, stages: &[Node]) -> Result<Value> {
        self.analysis.parse.has_pipeline = true;
        let mut stream = Rc::clone(&self.scope.input);
        for (index, stage) in stages.iter().enumerate() {
            stream = Rc::new(self.isolated(|walker| {
                walker.scope.input = stream;
                walker.scope.inherited.extend((index + 1 < stages.len()).then_some("piped"));
                walker.node(stage)
            })?);
        }
        Ok(Rc::unwrap_or_clone(stream))
    }

    /// The output of `$(...)`.
    pub(super) fn substitute(&mut self, script: &Node) -> Result<Value> {
        self.analysis.parse.has_command_substitution = true;
        self.isolated(|walker| {
            walker.scope.inherited.insert("captured");
            walker.node(script)
        })
    }

    /// The name of the pipe that `<(...)` or `>(...)` stands for.
    pub(super) fn process(&mut self, script: &Node, consumes: bool) -> Result<Value> {
        self.memory.names += 1;
        let name = format!("/dev/fd/{}", 62 + self.memory.names);
        let output = self.substitute(script)?;
        let origin = output.origin.clone();
        if !consumes {
            self.memory.files.insert(name.clone(), output);
        }
        Ok(Value { origin, ..Value::known(name) })
    }

    fn command(&mut self, command: &Command) -> Result<Value> {
        // `export X=$Y` and its kin take assignments, which are not split.
        let name = command.words.first().and_then(Word::literal).unwrap_or_default();
        let declares = matches!(name.as_str(), "export" | "local" | "declare" | "typeset" | "readonly");
        self.analysis.parse.has_dynamic_command |= command.words.first().is_some_and(|name| name.literal().is_none());
        let mut words = Vec::new();
        for word in &command.words {
            match declares && word.assigned().is_some() {
                true => words.push(Value { spelled: word.literal(), ..self.assignment(word)? }),
                false => words.extend(self.fields(std::slice::from_ref(word))?),
            }
        }
        let assign = |walker: &mut Self| walker.each(&command.assignments, Self::assignment);
        if words.is_empty() {
            assign(self)?;
            // `$(< file)` is the file's content.
            let reads = command.redirects.iter().any(|redirect| redirect.operator == "<");
            let output = |walker: &mut Self| Ok(if reads { (*walker.scope.input).clone() } else { Value::default() });
            return self.redirected(&command.redirects, output);
        }
        let run = |walker: &mut Self| walker.redirected(&command.redirects, |walker| walker.run(&words));
        if command.assignments.is_empty() || matches!(name.as_str(), "read" | "cd") {
            return assign(self).and_then(|_| run(self));
        }
        self.isolated(|walker| assign(walker).and_then(|_| run(walker)))
    }

    /// Sets the variable, and returns the whole word.
    fn assignment(&mut self, word: &Word) -> Result<Value> {
        if let (Some(name), [Part::Text { text, .. }, Part::Array(elements)]) = (word.assigned(), word.0.as_slice()) {
            let mut values = self.scope.get(name).filter(|_| text.ends_with("+=")).unwrap_or_default().to_vec();
            self.spend(values.iter().map(Value::weight).sum())?;
            values.extend(self.fields(elements)?);
            self.scope.set(name, values);
            return Ok(Value::known(name));
        }
        let value = self.single(word)?;
        self.scope.assign(&value);
        Ok(value)
    }

    /// Runs a function, an alias or a program.
    fn run(&mut self, words: &[Value]) -> Result<Value> {
        let Some((name, arguments)) = words.split_first() else { return Ok(Value::default()) };
        let name = name.text.as_str();
        let is_running = self.scope.calls.iter().any(|call| **call == *name);
        if self.memory.functions.contains_key(name) {
            // A definition may be in a branch that is not taken, so a known program of that name still counts.
            let is_program = !programs::rows(name).is_empty();
            self.isolated(|walker| {
                let forks = is_running && walker.scope.inherited.contains("piped") && arguments.is_empty();
                walker.scope.inherited.extend(forks.then_some("forks_endlessly"));
                if is_program {
                    walker.invoke(words).map(drop)
                } else {
                    walker.record(words, &Vec::from_iter(arguments))
                }
            })?;
            return if is_running { Ok(Value::output(Origin::default())) } else { self.call(name, arguments) };
        }
        if let Some(alias) = self.scope.get(&format!("alias {name}")).filter(|_| !is_running) {
            let script = format!("{} \"$@\"", Value::join(alias, " ").text);
            self.isolated(|walker| {
                walker.scope.calls.push(name.into());
                walker.scope.set("@", arguments);
                walker.script(&script)
            })?;
        }
        self.invoke(words)
    }

    fn call(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        let Some(body) = self.memory.functions.get(name).cloned() else { return Ok(Value::default()) };
        self.memory.uncalled.retain(|uncalled| uncalled != name);
        let outer = self.scope.get("@").map_or_else(|| vec![Value::output(Origin::default())], <[Value]>::to_vec);
        self.scope.set("@", arguments);
        self.scope.calls.push(name.into());
        let output = self.node(&body);
        self.scope.calls.pop();
        self.scope.set("@", outer);
        output
    }

    fn redirected(&mut self, redirects: &[Redirect], run: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        if redirects.is_empty() {
            return run(self);
        }
        self.analysis.parse.has_redirection = true;
        let (outer_input, outer_invocation) = (Rc::clone(&self.scope.input), self.scope.invocation);
        let was_connected = self.scope.connected;
        let mut targets = Vec::new();
        for redirect in redirects {
            targets.push(redirect.target.get().map(|word| self.single(word)).transpose()?.unwrap_or_default());
        }
        let (first_invocation, first_touch) = (self.analysis.invocations.len(), self.touches.len());
        let mut sinks = Vec::new();
        for (redirect, target) in redirects.iter().zip(targets) {
            sinks.extend(self.open(redirect, target)?);
        }
        // The files are opened before the command runs, so a `cd` in it does not move them.
        let (cwd, opened) = (Rc::clone(&self.scope.cwd), self.touches.len());
        let mut output = run(self)?;
        let owner = Some(first_invocation).filter(|&index| index < self.analysis.invocations.len());
        self.touches.iter_mut().take(opened).skip(first_touch).for_each(|touch| touch.invocation = owner);
        for sink in sinks {
            let content =
                if sink.takes_output { std::mem::take(&mut output) } else { Value::output(Origin::default()) };
            self.isolated(|walker| {
                (walker.scope.cwd, walker.scope.invocation) = (Rc::clone(&cwd), owner);
                walker.write(&sink.target, &content, if sink.appends { Writing::Append } else { Writing::Redirect })
            })?;
        }
        // The redirections of a bare `exec` last.
        if owner.and_then(|index| self.analysis.invocations.get(index)).is_none_or(|it| it.line != "exec") {
            (self.scope.input, self.scope.connected) = (outer_input, was_connected);
        }
        self.scope.invocation = outer_invocation;
        Ok(output)
    }

    /// Sets the input, or returns where output goes.
    fn open(&mut self, redirect: &Redirect, mut target: Value) -> Result<Option<Sink>> {
        let is_descriptor = target.text.trim_end_matches('-').chars().all(|it| it.is_ascii_digit());
        self.scope.connected |= socket(&target.text).is_some();
        let input = match redirect.operator {
            "<<" | "<<-" => target,
            "<<<" => {
                target.text.push('\n');
                target
            }
            "<&" if self.scope.connected => Value::output(Origin::marked("downloads")),
            "<&" => return Ok(None),
            ">&" if is_descriptor => return Ok(None),
            "<" => self.read(&target, false)?,
            operator => {
                let takes_output = operator != "<>" && redirect.descriptor.is_none_or(|descriptor| descriptor == 1);
                return Ok(Some(Sink { target, appends: operator.ends_with(">>") || operator == "<>", takes_output }));
            }
        };
        self.scope.input = Rc::new(input);
        Ok(None)
    }
}

/// The URL of the connection that bash opens for `/dev/tcp/host/port`.
pub fn socket(path: &str) -> Option<String> {
    let (protocol, address) = path.strip_prefix("/dev/")?.split_once('/')?;
    matches!(protocol, "tcp" | "udp").then(|| format!("{protocol}://{}", address.replacen('/', ":", 1)))
}
