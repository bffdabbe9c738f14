//! What Gemini CLI writes to its stand-in home reaches the real one. A script writes in its place, and as it does.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::{Ran, Run, World};

/// Runs a script in the stand-in `.gemini`, where `save FILE TEXT` replaces a file by renaming.
fn in_stand_in(world: &World, script: &str) -> Ran {
    let prelude = format!(
        r#"[ "$1" = --version ] && exit
        set -e; cd "$GEMINI_CLI_HOME/.gemini"
        save() {{ (umask 77; printf %s "$2" > "$1.tmp"); mv "$1.tmp" "$1"; }}
        hook() {{ echo '{{"hook_event_name": "SessionStart"}}' | '{}' hook "$TMPDIR"/sondera-run-*/hook 60; }}"#,
        World::SONDERA
    );
    world.sondera(["run", "--"]).arg(world.script("gemini", &format!("{prelude}\n{script}"))).run()
}

#[test]
fn new_files_new_directories_and_a_sign_out_are_carried_home() {
    let world = World::new();
    world.write("~/.gemini/oauth_creds.json", "login");
    world.write("~/.gemini/GEMINI.md", "memory");
    world.write("~/.gemini/extensions/own/gemini-extension.json", "own");
    world.write("~/.agents/skills/a/SKILL.md", "skill");
    symlink(world.write("~/dotfiles/state.json", "old"), world.path("~/.gemini/state.json")).unwrap();

    let script =
        "cat extensions/own/*.json ../.agents/skills/a/SKILL.md; rm oauth_creds.json GEMINI.md; save state.json new
        mkdir -p policies/deep extensions/added; save policies/deep/a.toml rule; save extensions/added/a extension";
    assert_eq!(in_stand_in(&world, script).succeeded().stdout, "ownskill");

    let files =
        ["dotfiles/state.json", ".gemini/policies/deep/a.toml", ".gemini/extensions/added/a", ".gemini/GEMINI.md"];
    assert_eq!(files.map(|path| world.read(&format!("~/{path}"))), ["new", "rule", "extension", "memory"]);
    assert!(!world.exists("~/.gemini/oauth_creds.json") && !world.exists("~/.gemini/extensions/sondera"));
}

#[test]
fn a_refreshed_login_is_home_by_the_next_hook_and_stays_private() {
    let world = World::new();
    let login = world.write("~/.gemini/oauth_creds.json", "old");
    let ran = in_stand_in(&world, "save oauth_creds.json new; hook; cat ~/.gemini/oauth_creds.json; rm -r ../.gemini");
    assert_eq!(ran.succeeded().stdout, "{}new");
    assert_eq!(fs::metadata(login).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_changed_setting_is_carried_home_without_the_shim_and_beside_other_changes() {
    let world = World::new();
    let settings = |theme: &str, model: &str| {
        let servers = r#""mcpServers": {"a": {"command": "serve"}}"#;
        format!(
            "{{\r\n  // é\r\n  \"ui\": {{\"theme\": \"{theme}\"}},\r\n  \"model\": \"{model}\",\r\n  {servers}\r\n}}\r\n"
        )
    };
    world.write("~/.gemini/settings.json", settings("dark", "small"));
    world.write("~/meanwhile", settings("dark", "large"));

    let script = r#"grep -q shim settings.json; cp ~/meanwhile ~/.gemini/settings.json
        save settings.json "$(sed s/dark/light/ settings.json)""#;
    in_stand_in(&world, script).succeeded();

    assert_eq!(world.read("~/.gemini/settings.json"), settings("light", "large"));
}
