//! The result of reading a shell command.

use std::collections::BTreeSet;

/// A whole command.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    pub parse: Parse,
    /// Every program that would run, in order. A wrapper and what it wraps each count.
    pub invocations: Vec<Invocation>,
}

/// `context.parse`; the schema describes each field.
#[derive(Clone, Debug, Default)]
pub struct Parse {
    pub ok: bool,
    pub programs: BTreeSet<String>,
    pub program_flags: BTreeSet<String>,
    pub program_flags_normalized: BTreeSet<String>,
    pub program_args: BTreeSet<String>,
    pub program_args_normalized: BTreeSet<String>,
    pub program_arg_path_components_normalized: BTreeSet<String>,
    pub has_dynamic_command: bool,
    pub has_command_substitution: bool,
    pub has_pipeline: bool,
    pub has_redirection: bool,
}

/// `context.invocation`: one program with its own arguments.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// The lower-cased basename, without `.exe`.
    pub program: String,
    /// The verbs after the program's global options, joined by spaces: `stash drop`.
    pub subcommand: String,
    /// Its options, with bundles split, values dropped and known spellings made canonical.
    pub flags: BTreeSet<String>,
    /// Its positional arguments after the subcommand.
    pub operands: Vec<String>,
    /// The program and its unquoted arguments, joined by spaces.
    pub line: String,
    /// What it does beyond touching files and URLs, such as `dry_run` or `runs_download`.
    pub traits: BTreeSet<String>,
}
