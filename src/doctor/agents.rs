//! The agents on `PATH`, and whether their hooks would fire.

use std::thread;

use super::{Check, Status};
use crate::agents::{self, Agent, CommandLine, Environment, shims};

pub fn check(environment: &Environment) -> Vec<Check> {
    let hooked: Vec<_> = agents::all().into_iter().filter(|agent| agent.has_hooks()).collect();
    // Some agents take seconds to name their version.
    let checks: Vec<_> = thread::scope(|scope| {
        let probes: Vec<_> =
            hooked.iter().map(|agent| scope.spawn(|| check_one(agent.as_ref(), environment))).collect();
        probes
            .into_iter()
            .flat_map(|probe| probe.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    if checks.is_empty() {
        let names: Vec<_> = hooked.iter().map(|agent| agent.name()).collect();
        return vec![Check::new("agents", Status::Note, format!("none of {} is on `PATH`", names.join(", ")))];
    }
    checks
}

fn check_one(agent: &dyn Agent, environment: &Environment) -> Vec<Check> {
    let name = agent.name();
    let Some(program) = shims::real_program(name.as_ref()) else { return Vec::new() };
    let command = CommandLine { launcher: vec![program.clone().into()], arguments: Vec::new() };
    let mut checks = Vec::new();
    match agent.survey(&command, environment).and_then(|_| agent.check_version(&command)) {
        Ok(notice) => checks.extend(notice.map(|notice| Check::new(name, Status::Note, notice))),
        Err(report) => checks.push(Check::failed(name, &report)),
    }
    for obstacle in agent.obstacles(environment) {
        checks.push(
            Check::new(name, Status::Fault, format!("hooks will not fire: {}", obstacle.cause)).remedy(obstacle.remedy),
        );
    }
    if checks.iter().all(|check| check.status != Status::Fault) {
        checks.insert(0, Check::ok(name, format!("hooks will fire ({})", program.display())));
    }
    checks.push(match shims::intercepts(name.as_ref()) {
        true => Check::ok(&format!("{name} shim"), format!("plain `{name}` runs under Sondera")),
        false => Check::new(&format!("{name} shim"), Status::Note, format!("plain `{name}` runs without Sondera"))
            .remedy("run `sondera shims DIR`, and put DIR first on `PATH`"),
    });
    checks
}
