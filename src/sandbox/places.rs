//! Where tools keep credentials and caches.
//!
//! An entry starts with `/`, with `~`, or with a variable, and then applies only if that is set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Hidden whole.
#[rustfmt::skip]
pub const CREDENTIALS: &[&str] = &[
    // Keys
    "~/.ssh", "~/.gnupg", "$GNUPGHOME", "~/.config/sops", "$SOPS_AGE_KEY_FILE", "~/.pki", "/etc/ssl/private", "/etc/wireguard",
    "/etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key", "/etc/letsencrypt",
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab",
    // Clouds and clusters
    "~/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_WEB_IDENTITY_TOKEN_FILE", "~/.boto", "~/.s3cfg", "~/.config/gcloud",
    "$CLOUDSDK_CONFIG", "$GOOGLE_APPLICATION_CREDENTIALS", "~/.azure", "$AZURE_CONFIG_DIR", "$AZURE_FEDERATED_TOKEN_FILE",
    "~/.kube", "$KUBECONFIG", "/etc/kubernetes", "/etc/rancher", "~/.docker", "$DOCKER_CONFIG", "~/.dockercfg",
    "~/.config/containers/auth.json", "~/.config/helm/registry", "~/.oci", "~/.aliyun", "~/.config/doctl", "~/.config/hcloud",
    "~/.fly/config.yml", "~/.config/rclone", "~/.terraform.d/credentials.tfrc.json", "~/.terraformrc", "~/.pulumi/credentials.json",
    "~/.vault-token", "~/.databrickscfg", "~/.wrangler", "~/.config/.wrangler", "~/.cloudflared", "~/.config/netlify", "~/.vercel",
    "~/.local/share/com.vercel.cli", "~/.config/configstore/firebase-tools.json", "~/.config/stripe",
    // Forges, registries and databases
    "~/.netrc", "$NETRC", "~/.authinfo", "~/.git-credentials", "~/.config/git/credentials", "~/.cache/git/credential",
    "~/.git-credential-cache", "~/.config/gh", "$GH_CONFIG_DIR", "~/.config/hub", "~/.config/glab-cli", "~/.pypirc",
    "~/.cargo/credentials", "~/.cargo/credentials.toml", "$CARGO_HOME/credentials.toml", "~/.gem/credentials",
    "~/.local/share/gem/credentials", "~/.config/pypoetry/auth.toml", "~/.composer/auth.json", "~/.config/composer/auth.json",
    "~/.huggingface", "~/.cache/huggingface/token", "~/.cache/huggingface/stored_tokens", "~/.kaggle", "~/.pgpass", "~/.my.cnf",
    "~/.mylogin.cnf", "~/.snowsql", "~/.config/github-copilot", "~/.config/cursor",
    // Password managers, wallets, browsers and mail
    "~/.local/share/keyrings", "~/.local/share/kwalletd", "~/.password-store", "~/.config/op", "~/.1password", "~/.config/1Password",
    "~/.config/Bitwarden", "~/.config/Bitwarden CLI", "~/.bitcoin", "~/.ethereum", "~/.electrum", "~/.config/solana", "~/.mozilla",
    "~/.config/mozilla", "~/.thunderbird", "~/.config/google-chrome", "~/.config/chromium", "~/.config/BraveSoftware",
    "~/.config/microsoft-edge", "~/.config/Slack", "~/snap/firefox", "~/snap/chromium", "~/.var/app", "~/.Xauthority", "$XAUTHORITY",
    // What the earlier steps of a GitHub Actions job exported
    "$RUNNER_TEMP/_runner_file_commands",
    // Commands, with the tokens that were typed into them
    "~/.bash_history", "~/.zsh_history", "~/.local/share/fish/fish_history", "~/.local/share/atuin", "~/.psql_history",
];

/// Shown without their secrets, since they also say which registry to use.
#[rustfmt::skip]
pub const MIXED: &[&str] = &[
    "~/.npmrc", "$NPM_CONFIG_USERCONFIG", "~/.config/pnpm/rc", "~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml", "~/.pip/pip.conf",
    "~/.config/pip/pip.conf", "/etc/pip.conf", "~/.config/uv/uv.toml", "~/.cargo/config.toml", "~/.gradle/gradle.properties",
    "~/.m2/settings.xml", "~/.bundle/config", "~/.config/go/env", "~/.curlrc", "~/.wgetrc",
];

/// Each program, and the caches that it fills. They are made if the program is installed.
#[rustfmt::skip]
pub const CACHES: &[(&str, &[&str])] = &[
    ("npm", &["~/.npm/", "$npm_config_cache/", "$NPM_CONFIG_CACHE/", "~/.cache/node/", "~/.cache/node-gyp/"]),
    ("pnpm", &["~/.local/share/pnpm/store/", "$PNPM_HOME/store/", "~/.cache/pnpm/"]),
    ("yarn", &["~/.cache/yarn/", "~/.yarn/berry/", "$YARN_CACHE_FOLDER/"]),
    ("bun", &["~/.bun/install/cache/"]),
    ("deno", &["~/.cache/deno/"]),
    ("pip", &["~/.cache/pip/", "$PIP_CACHE_DIR/"]),
    ("uv", &["~/.cache/uv/", "$UV_CACHE_DIR/"]),
    ("poetry", &["~/.cache/pypoetry/"]),
    ("cargo", &["~/.cargo/registry/", "~/.cargo/git/", "$CARGO_HOME/registry/", "$CARGO_HOME/git/", "~/.cache/sccache/"]),
    ("go", &["~/.cache/go-build/", "~/go/pkg/", "$GOPATH/pkg/", "$GOMODCACHE/", "$GOCACHE/", "~/.cache/golangci-lint/"]),
    ("mvn", &["~/.m2/repository/"]),
    ("java", &["~/.gradle/caches/", "~/.gradle/wrapper/", "~/.gradle/daemon/", "~/.gradle/native/", "~/.gradle/.tmp/"]),
    ("dotnet", &["~/.nuget/packages/"]),
    ("composer", &["~/.cache/composer/"]),
    ("bundle", &["~/.bundle/cache/"]),
    ("ccache", &["~/.cache/ccache/"]),
];

/// Each default of the XDG specification, and the variable that moves it.
const MOVED: [(&str, &str); 3] =
    [("~/.config/", "XDG_CONFIG_HOME"), ("~/.cache/", "XDG_CACHE_HOME"), ("~/.local/share/", "XDG_DATA_HOME")];

/// Turns entries into paths.
pub struct Places<'a> {
    pub home: &'a Path,
    pub environment: &'a BTreeMap<String, String>,
}

impl Places<'_> {
    pub fn all(&self, entries: &[&str]) -> Vec<PathBuf> {
        let paths = entries.iter().flat_map(|entry| [self.spelled(entry), self.moved(entry)]).flatten();
        // A variable that names the home directory must not hide it, or open it.
        paths.filter(|path| path.is_absolute() && !self.home.starts_with(path)).collect()
    }

    pub fn spelled(&self, entry: &str) -> Option<PathBuf> {
        let (first, rest) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
        let mut path = match first.strip_prefix('$') {
            Some(name) => self.environment.get(name).filter(|value| !value.is_empty())?.into(),
            None if first == "~" => self.home.as_os_str().to_owned(),
            None => first.into(),
        };
        path.push(rest);
        Some(path.into())
    }

    fn moved(&self, entry: &str) -> Option<PathBuf> {
        MOVED.iter().find_map(|(default, name)| self.spelled(&format!("${name}/{}", entry.strip_prefix(default)?)))
    }
}
