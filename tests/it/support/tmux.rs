//! A real terminal to type into and look at: one tmux pane, on a server of its own.

use std::ffi::OsStr;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Tmux {
    directory: TempDir,
}

impl Tmux {
    /// Runs the command in a pane of 100 by 30, in its directory and with only the variables set on it.
    /// The screen stays after the command ends, and shows `[exit N]`.
    pub fn start(command: &Command) -> Self {
        // A socket's path must be short, which the temporary directory's may not be.
        let tmux = Self { directory: TempDir::new_in("/tmp").unwrap() };
        let mut start = tmux.client();
        start.args(["new-session", "-d", "-x", "100", "-y", "30", "--"]);
        start.args(["/bin/sh", "-c", r#"trap : INT; "$@"; echo "[exit $?]"; exec sleep 600"#, "sh", "env", "-i"]);
        start.args(["TERM=tmux-256color", "LANG=C.UTF-8"]);
        for (name, value) in command.get_envs().filter(|(name, _)| *name != "TERM") {
            start.args(value.map(|value| [name, value].join(OsStr::new("="))));
        }
        start.arg(command.get_program()).args(command.get_args());
        if let Some(directory) = command.get_current_dir() {
            start.current_dir(directory);
        }
        assert!(start.status().expect("tmux is installed").success());
        tmux
    }

    /// Types the text as it is.
    pub fn type_text(&self, text: &str) {
        let bytes: Vec<_> = text.bytes().map(|byte| format!("{byte:x}")).collect();
        self.run(["send-keys", "-H"].into_iter().chain(bytes.iter().map(String::as_str)));
    }

    /// Presses a key by tmux's name for it, such as `y`, `Enter`, `Escape` or `C-z`.
    pub fn press(&self, key: &str) {
        self.run(["send-keys", key]);
    }

    /// Types a line and Enter.
    pub fn enter(&self, line: &str) {
        self.type_text(&format!("{line}\r"));
    }

    /// Pastes the text, in brackets if the program has asked for them.
    pub fn paste(&self, text: &str) {
        self.run(["set-buffer", "--", text, ";", "paste-buffer", "-p"]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.run(["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// Waits until Sondera's question takes keys, and answers it.
    pub fn answer(&self, key: &str) {
        self.wait_for("press one key");
        self.press(key);
    }

    pub fn screen(&self) -> String {
        self.run(["capture-pane", "-p"])
    }

    /// The scrollback and the screen, with wrapped lines joined.
    pub fn history(&self) -> String {
        self.run(["capture-pane", "-p", "-J", "-S", "-"])
    }

    /// The value of a tmux format variable, such as `alternate_on`.
    pub fn variable(&self, name: &str) -> String {
        self.run(["display-message", "-p", &format!("#{{{name}}}")]).trim().to_owned()
    }

    /// Waits until the screen shows the text, and returns the screen.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            if condition(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "waited in vain for `{what}`:\n{screen}");
            sleep(Duration::from_millis(50));
        }
    }

    /// Runs a tmux command, and returns what it prints.
    pub fn run<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> String {
        let output = self.client().args(args).output().unwrap();
        assert!(output.status.success(), "tmux: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn client(&self) -> Command {
        let mut client = Command::new("tmux");
        client.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("LANG", "C.UTF-8");
        client.args(["-u", "-f", "/dev/null", "-S"]).arg(self.directory.path().join("socket"));
        client
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.client().arg("kill-server").output();
    }
}
