//! The analysis against real bash, on generated scripts whose programs are stubs that log their arguments.
//!
//! The stubs succeed and every branch is taken, so what bash runs and what the analysis finds must be the same.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::{env, fs};

use proptest::prelude::*;
use proptest::sample::select;

use super::tests::{analysis, runner};

const STUB: &str = "#!/bin/sh\nIFS='\x1f'\nprintf '%s\x1e' \"${0##*/}\x1f$*\" >> \"$LOG\"\n";
/// Every stub inherits descriptor 9, so reading the errors waits even for one that bash does not wait for.
const PRELUDE: &str = "exec 9>&2; export one=1 two='a b' path=d/e.tar.gz none= stub=stub1\n";

/// Spellings of the stubs' names.
#[rustfmt::skip]
const NAMES: [&str; 11] = [
    "stub1", "stub2", "'stub1'", "\"stub2\"", "s\\tub1", "\\stub2", "st''ub1", "$'\\x73tub2'", "$stub", "stu\\\nb2", "$(echo stub2)",
];
/// `stub3` is only ever mentioned.
#[rustfmt::skip]
const WORDS: [&str; 48] = [
    "a", "'b c'", "\"d  e\"", "f\\ g", "''", "\"\"", "h#i", "'#'", "\\;", "'$(stub3)'", "\"\\$(stub3)\"", "\\`stub3\\`",
    "'; stub3'", "\"| stub3\"", "\"it's\"", "'\"'", "$'j\\tk\\''", "\"l\nm\"", "é", "==", "done", "s/a$/b/", "$one", "$two",
    "\"$two\"", "x${two}y", "$none", "\"$none\"", "${none:-n o}", "\"${one:+p}\"", "${path##*/}", "${path%.*}", "${path/e/q}",
    "\"${path%%.*}\"", "{r,s}", "t{1..3}", "{3..1}", "{u,v{w,x}}y", "'{a,b}'", "{}", "$(echo z  z)", "\"$(echo 'a  a')\"",
    "`echo b`", "\"$(printf '%s-%s' c d)\"", "\"$(cat <<'Q'\n) stub3 '\nQ\n)\"", "$(basename d/e)", "\"a\\b\"", "e\\\nf",
];
const REDIRECTS: [&str; 8] = ["", "", "", " > out", " 2>&1", " >> out 2> /dev/null", " <<< 'stub3'", " < /dev/null"];
const WRAPPERS: [&str; 11] =
    ["", "", "", "A=1 ", "command ", "env -u B C=2 ", "nice -n 1 ", "nohup ", "time ", "> out ", "env nice "];
/// `X` and `Y` stand for scripts.
#[rustfmt::skip]
const SHAPES: [&str; 34] = [
    "X; Y", "X\nY", "X && Y", "X &&\n\nY", "{ X; } | { Y; }", "{ X; } | cat | cat\nY", "( X )", "{ X\n} 2>&1", "! { X; } || Y",
    "{ X; } & wait", "X # ; stub3\nY", "if X; then Y; fi", "if false\nthen :\nelif X\nthen Y\nfi", "while X; do Y; break; done",
    "until false; do X; break; done", "for i in 1 '2 3'; do stub1 \"$i\" $i; X; done", "case a in b) ;; a | c) X ;& *) Y;; esac",
    ": $( X )", ": \"$( X\n)\"", "v=$( X )", ": ${none:-$( X )}", "cat <( X )", "[[ -z $( X ) || a < b ]]; Y", ": $(( 1 + 0$( X ) ))",
    "(f() { stub2 \"$@\" $2; }; f a 'b c'; X)", "(function g { stub1 \"$1\"; }; X; g h)", "cat <<'T' > out; stub1\n$(stub3)\nT\nX",
    "cat <<-T | stub2\n\t$(stub1 in) `stub2 in` \\$(stub3)\n\tT\nX", "time { X; }", "(a=(b 'c d'); a+=(e); stub1 \"${a[@]}\" ${a[1]}; X)",
    "(set -- a 'b c' d; shift; stub2 \"$@\" $1; X)", "echo a b | xargs stub1; X", "printf 'a b\\nc\\n' | xargs -I @ stub2 x@; X",
    "(one=2; stub1 $one); stub1 $one; X",
];
/// `X` stands for a quoted script.
const RUNNERS: [&str; 6] =
    ["eval X", "bash -c X", "bash -c X name a", "printf %s X | bash", "bash <<< X", "(trap X EXIT; :)"];

fn scripts() -> impl Strategy<Value = String> {
    let words = prop::collection::vec(select(&WORDS[..]), 0..4);
    let simple = (select(&WRAPPERS[..]), select(&NAMES[..]), words, select(&REDIRECTS[..]))
        .prop_map(|(wrapper, name, words, redirect)| format!("{wrapper}{name} {}{redirect}", words.join(" ")));
    simple.prop_recursive(3, 24, 2, |inner| {
        let shaped = (select(&SHAPES[..]), inner.clone(), inner.clone()).prop_map(|(shape, first, second)| {
            let (before, after) = shape.split_once('X').unwrap();
            format!("{before}{first}{}", after.replace('Y', &second))
        });
        let run = (select(&RUNNERS[..]), inner)
            .prop_map(|(runner, script)| runner.replacen('X', &format!("'{}'", script.replace('\'', r"'\''")), 1));
        prop_oneof![4 => shaped, 1 => run]
    })
}

#[test]
fn the_analysis_finds_what_bash_runs() {
    let scratch = tempfile::tempdir().unwrap();
    for name in ["stub1", "stub2", "stub3"] {
        fs::write(scratch.path().join(name), STUB).unwrap();
        fs::set_permissions(scratch.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", scratch.path().display(), env::var("PATH").unwrap());
    let log = scratch.path().join("log");

    let outcome = runner().run(&scripts(), |script| {
        let script = format!("{PRELUDE}{script}");
        fs::write(&log, "").unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).env_clear().env("PATH", &path).env("LOG", &log).current_dir(&scratch);
        let errors = String::from_utf8(bash.stdin(Stdio::null()).output().unwrap().stderr).unwrap();
        // Bash itself misreads `$( time { a; } )`, and a `case` inside arithmetic. Any other error is the generator's.
        let may_be_misread = script.contains("( time {") || script.contains("$((") && script.contains("case ");
        prop_assume!(!(may_be_misread && errors.contains(": line ")));
        prop_assert!(!errors.contains(": line ") && !errors.contains("bash:"), "{errors}");
        let logged = fs::read_to_string(&log).unwrap();
        let ran: BTreeSet<String> = logged.split_terminator('\x1e').map(str::to_owned).collect();

        let analysis = analysis(&script);
        let stubs = analysis.invocations.iter().filter(|invocation| invocation.program.starts_with("stub"));
        let found = stubs.map(|stub| format!("{}\x1f{}", stub.program, stub.operands.join("\x1f")));
        prop_assert_eq!(found.collect::<BTreeSet<_>>(), ran);
        prop_assert!(analysis.parse.ok);
        Ok(())
    });
    outcome.unwrap();
}
