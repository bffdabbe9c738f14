//! Headless Chromium, driven over its debugging pipe. It can look up no name, so it reaches nothing.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{World, wait_until};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    last_id: u64,
    /// The notifications so far, such as requests and errors.
    events: Vec<Value>,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let mut command = world.command("sh");
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.args(["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", "--no-proxy-server"]);
        command.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]);
        command.arg(format!("--user-data-dir={}", world.path("~/browser").display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, last_id: 0, events: Vec::new() };
        let target = browser.send("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.send("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for domain in ["Runtime", "Log", "Network"] {
            browser.send(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    pub fn open(&mut self, page: &Path) {
        let url = format!("file://{}", page.display());
        self.send("Page.navigate", json!({"url": url}));
        self.wait_for(&format!("location.href === '{url}' && document.readyState === 'complete'"));
    }

    /// Sets the window's width, and `light` or `dark`.
    pub fn emulate(&mut self, width: u32, scheme: &str) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", metrics);
        self.send(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// The value of a JavaScript expression, in which `$` is `querySelector` and `$$` gives all matches.
    #[track_caller]
    pub fn value(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true, "includeCommandLineAPI": true});
        let reply = self.send("Runtime.evaluate", parameters);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {}", reply["exceptionDetails"]);
        reply["result"]["value"].clone()
    }

    /// The text of the first element that the selector matches.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        self.value(&format!("$({}).innerText", json!(selector))).as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.value(&format!("$({}).dispatchEvent(new MouseEvent('click', {{bubbles: true}}))", json!(selector)));
    }

    /// Gives a field a value, as typing or choosing does.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, value: &str) {
        let field = format!("$({})", json!(selector));
        self.value(&format!(
            "{field}.value = {}; {field}.dispatchEvent(new Event('input', {{bubbles: true}}))",
            json!(value)
        ));
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        wait_until(condition, || self.value(condition) == true);
    }

    /// Every exception, console error and attempt to load anything but a local file.
    pub fn faults(&self) -> Vec<&Value> {
        let is_fault = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Log.entryAdded") => true,
            Some("Network.requestWillBeSent") => event["params"]["type"] != "Document",
            _ => false,
        };
        self.events.iter().filter(is_fault).collect()
    }

    fn send(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            message["sessionId"] = session.as_str().into();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium is missing or has ended; run scripts/setup --system");
            let reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.last_id {
                return reply["result"].clone();
            }
            self.events.push(reply);
        }
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
