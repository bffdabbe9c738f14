//! Asks an agent for its version.

use std::process::Stdio;

use semver::Version;

use super::{CommandLine, settings};

/// The first version number that `--version` prints. `None` when the program does not start or names none.
pub fn of(command: &CommandLine) -> Option<Version> {
    let output = command.probe().arg("--version").stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    printed.split_whitespace().find_map(|word| Version::parse(word.trim_matches(['v', '.'])).ok())
}

/// The version in the manifest of the npm package that holds the program, which saves starting a slow one.
pub fn of_package(command: &CommandLine, package: &str) -> Option<Version> {
    let in_manifest = || {
        let program = which::which(command.launcher.last()?).ok()?.canonicalize().ok()?;
        let manifest = settings::read(&program.ancestors().find(|dir| dir.ends_with(package))?.join("package.json"));
        Version::parse(manifest.get("version")?.as_str()?).ok()
    };
    in_manifest().or_else(|| of(command))
}

/// A notice for a version that is unknown or untested.
pub fn untested(product: &str, found: Option<Version>, tested: &Version) -> Option<String> {
    match found {
        Some(found) => notice(product, &found, tested),
        None => Some(format!("this {product} names no version; Sondera is tested with {tested}")),
    }
}

/// A notice for a version outside the tested minor release.
pub fn notice(product: &str, found: &Version, tested: &Version) -> Option<String> {
    ((found.major, found.minor) != (tested.major, tested.minor))
        .then(|| format!("{product} {found} is untested; Sondera is tested with {tested}"))
}
