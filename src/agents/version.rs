//! Asks an agent for its version.

use std::process::Stdio;

use semver::Version;

use super::CommandLine;

/// The first version number that `--version` prints. `None` when the program does not start or names none.
pub fn of(command: &CommandLine) -> Option<Version> {
    let output = command.probe().arg("--version").stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    printed.split_whitespace().find_map(|word| Version::parse(word.trim_matches(['v', '.'])).ok())
}

/// A notice for a version outside the tested minor release.
pub fn notice(product: &str, found: &Version, tested: &Version) -> Option<String> {
    ((found.major, found.minor) != (tested.major, tested.minor))
        .then(|| format!("{product} {found} is untested; Sondera is tested with {tested}"))
}
