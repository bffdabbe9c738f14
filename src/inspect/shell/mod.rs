//! What a shell command would run, and what that would do.

mod analysis;

pub use analysis::{Analysis, Invocation, Parse};

use super::facts::Facts;
use super::path::Site;

/// The programs of a command, taken word by word.
pub fn analyze(command: &str, _tool: Option<&str>, _cwd: &str, _site: &Site) -> anyhow::Result<Facts> {
    let mut analysis = Analysis::default();
    for line in command.split([';', '&', '|', '\n']) {
        let words = shlex::split(line).unwrap_or_default();
        let Some((name, arguments)) = words.split_first() else { continue };
        let program = name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let (flags, operands): (Vec<_>, Vec<_>) = arguments.iter().cloned().partition(|word| word.starts_with('-'));
        analysis.parse.programs.insert(program.clone());
        analysis.parse.program_flags.extend(flags.iter().map(|flag| format!("{program}:{flag}")));
        analysis.parse.program_args.extend(operands.iter().map(|operand| format!("{program}:{operand}")));
        let flags = flags.into_iter().collect();
        analysis.invocations.push(Invocation { program, flags, operands, line: words.join(" "), ..Default::default() });
    }
    Ok(Facts { shell: Some(analysis), ..Facts::default() })
}
