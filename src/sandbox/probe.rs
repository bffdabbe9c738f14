//! `sondera __sandbox [SPEC [COMMAND...]]`, which tries the sandbox or runs a short command in it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use miette::{IntoDiagnostic, miette};

use super::Spec;

const SUBCOMMAND: &str = "__sandbox";
const FAILED: u8 = 125;

/// Each setting of the kernel, the value with which it forbids the sandbox, and the remedy.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user/max_user_namespaces", "0", "allow user namespaces with `sudo sysctl user.max_user_namespaces=15000`"),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces; run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, \
         or install the profile in docs/sandbox.md",
    ),
];
#[cfg(not(target_os = "linux"))]
const GENERAL_REMEDY: &str = "run it in a Linux virtual machine or container, or without the sandbox";
#[cfg(target_os = "linux")]
const GENERAL_REMEDY: &str = "the sandbox needs Linux 5.12 or later with user namespaces; start a Docker container with \
     `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";

/// Whether a sandbox can be made on this machine, found by making one. The error's help is the remedy.
pub fn probe() -> miette::Result<()> {
    attempt(None).map_err(|cause| {
        let is_set = |name: &str, value: &str| {
            fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|text| text.trim() == value)
        };
        let remedy = SWITCHES.iter().find(|(name, value, _)| is_set(name, value)).map(|(.., remedy)| *remedy);
        miette!(help = remedy.unwrap_or(GENERAL_REMEDY), "cannot make a sandbox here: {cause}")
    })
}

/// Enters the sandbox of a spec once, and returns the words that run a command in it.
pub(super) fn prove(spec: &Path) -> miette::Result<Vec<OsString>> {
    if let Err(cause) = attempt(Some(spec)) {
        probe()?;
        return Err(miette!("cannot make the sandbox: {cause}"));
    }
    Ok(vec![env::current_exe().into_diagnostic()?.into(), SUBCOMMAND.into(), spec.into()])
}

/// Acts as one of the sandbox's own processes, if this one was started so. Call it before any thread exists.
pub fn dispatch() -> Option<ExitCode> {
    let mut args = env::args_os().skip(1);
    let outcome = match args.next()?.to_str()? {
        SUBCOMMAND => visit(args),
        #[cfg(target_os = "linux")]
        super::linux::INIT => super::linux::init().map(|()| 0),
        _ => return None,
    };
    Some(ExitCode::from(outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{error:#}");
        FAILED
    })))
}

fn attempt(spec: Option<&Path>) -> Result<(), String> {
    let output = env::current_exe()
        .and_then(|sondera| Command::new(sondera).arg(SUBCOMMAND).args(spec).stdin(Stdio::null()).output())
        .map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        "" => Err(output.status.to_string()),
        cause => Err(crate::text::visible(cause).into_owned()),
    }
}

fn visit(mut args: impl Iterator<Item = OsString>) -> anyhow::Result<u8> {
    let spec = args.next().map(|path| Spec::read(path.as_ref())).transpose()?.unwrap_or_default();
    let command = args.next().map(|program| {
        let mut command = Command::new(program);
        command.args(args);
        for (name, value) in &spec.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    });
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
    let spec = Spec { publish_ports: Vec::new(), inward: None, ..spec };
    let (_confinement, child) = super::enter(spec, None, move || command.map(|mut command| command.spawn()))?;
    let Some(child) = child else { return Ok(0) };
    Ok(child?.wait()?.code().and_then(|code| code.try_into().ok()).unwrap_or(FAILED))
}
