//! The services whose tokens can be told by a prefix, and the hosts at which they are spent.

/// One issuer of credentials.
#[derive(Debug)]
pub struct Provider {
    pub kind: &'static str,
    /// Each prefix, with the least number of characters that follow it.
    pub(super) formats: &'static [(&'static str, usize)],
    /// The beginnings of the names under which its tokens are usually kept.
    pub(super) variables: &'static [&'static str],
    /// Domains, each with its subdomains.
    domains: &'static [&'static str],
    /// No other host has a use for its tokens. False where gateways and self-hosted servers are common.
    pub(super) exclusive: bool,
}

impl Provider {
    pub fn serves(&self, host: &str) -> bool {
        self.domains.iter().any(|domain| is_within(host, domain))
    }

    /// Whether its tokens open git repositories, which may be on a server of one's own.
    pub fn is_git_host(&self) -> bool {
        matches!(self.kind, "github_token" | "gitlab_token" | "atlassian_token")
    }

    /// Whether its secrets are meant to stand in a URL's path.
    pub fn uses_paths(&self) -> bool {
        matches!(self.kind, "webhook" | "telegram_token")
    }

    /// Whether its secrets sign or decrypt, and so are sent to nobody.
    pub(super) fn only_signs(&self) -> bool {
        self.domains.is_empty()
    }

    pub(super) fn of_variable(name: &str) -> Option<&'static Self> {
        let name = name.to_ascii_uppercase();
        PROVIDERS.iter().find(|provider| provider.variables.iter().any(|start| name.starts_with(start)))
    }
}

/// Whether a host is the domain or lies below it.
fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

const fn sole(
    kind: &'static str,
    formats: &'static [(&'static str, usize)],
    variables: &'static [&'static str],
    domains: &'static [&'static str],
) -> Provider {
    Provider { kind, formats, variables, domains, exclusive: true }
}

const fn shared(
    kind: &'static str,
    formats: &'static [(&'static str, usize)],
    variables: &'static [&'static str],
    domains: &'static [&'static str],
) -> Provider {
    Provider { kind, formats, variables, domains, exclusive: false }
}

/// `policies/signatures/secrets.yar` names the same prefixes; a test keeps the two in step.
#[rustfmt::skip]
pub(super) static PROVIDERS: &[Provider] = &[
    sole("github_token", &[("ghp_", 30), ("gho_", 30), ("ghu_", 30), ("ghs_", 30), ("ghr_", 30), ("github_pat_", 40)],
        &["GITHUB_", "GH_"], &["github.com", "githubusercontent.com", "githubcopilot.com", "ghcr.io", "ghe.com", "github.ai"]),
    shared("gitlab_token", &[("glpat-", 20), ("glrt-", 20), ("gldt-", 20)], &["GITLAB_"], &["gitlab.com"]),
    sole("atlassian_token", &[("ATATT3", 40), ("ATCTT3", 40)], &["JIRA_", "BITBUCKET_", "ATLASSIAN_"],
        &["atlassian.com", "atlassian.net", "bitbucket.org"]),
    sole("anthropic_key", &[("sk-ant-", 32)], &["ANTHROPIC_", "CLAUDE_"], &["anthropic.com", "claude.ai", "claude.com"]),
    sole("openai_key", &[("sk-proj-", 32), ("sk-svcacct-", 32), ("sk-admin-", 32)], &["OPENAI_", "CODEX_"],
        &["openai.com", "chatgpt.com"]),
    sole("openrouter_key", &[("sk-or-v1-", 32)], &["OPENROUTER_"], &["openrouter.ai"]),
    shared("model_key", &[("sk-", 32)], &["DEEPSEEK_"], &["openai.com", "deepseek.com"]),
    sole("groq_key", &[("gsk_", 40)], &["GROQ_"], &["groq.com"]),
    sole("xai_key", &[("xai-", 40)], &["XAI_"], &["x.ai"]),
    sole("perplexity_key", &[("pplx-", 40)], &["PERPLEXITY_"], &["perplexity.ai"]),
    sole("huggingface_token", &[("hf_", 34)], &["HF_", "HUGGING"], &["huggingface.co", "hf.co", "hf.space", "huggingface.cloud"]),
    shared("google_credential", &[("GOCSPX-", 24), ("ya29.", 40)], &["GOOGLE_", "GEMINI_"],
        &["googleapis.com", "accounts.google.com", "gcr.io", "pkg.dev"]),
    sole("aws_secret_key", &[], &["AWS_SECRET", "SECRETACCESSKEY"], &[]),
    shared("aws_token", &[], &["AWS_"], &["amazonaws.com", "amazonaws.com.cn", "api.aws", "on.aws"]),
    sole("stripe_key", &[("sk_live_", 20), ("rk_live_", 20), ("sk_test_", 20), ("rk_test_", 20)], &["STRIPE_"],
        &["stripe.com", "clerk.com", "workos.com", "paystack.co"]),
    sole("slack_token", &[("xoxb-", 24), ("xoxp-", 24), ("xapp-", 24)], &["SLACK_"], &["slack.com"]),
    sole("webhook", &[("hooks.slack.com/services/", 40), ("discord.com/api/webhooks/", 60)], &[], &["slack.com", "discord.com"]),
    shared("telegram_token", &[], &["TELEGRAM_"], &["telegram.org"]),
    sole("sendgrid_key", &[("SG.", 60)], &["SENDGRID_"], &["sendgrid.com", "sendgrid.net"]),
    shared("npm_token", &[("npm_", 36)], &["NPM_", "NODE_AUTH"], &["npmjs.org", "npmjs.com", "yarnpkg.com"]),
    sole("pypi_token", &[("pypi-AgE", 50)], &["PYPI_", "TWINE_"], &["pypi.org"]),
    sole("docker_token", &[("dckr_pat_", 24)], &["DOCKERHUB_"], &["docker.io", "docker.com"]),
    sole("digitalocean_token", &[("dop_v1_", 60), ("doo_v1_", 60)], &["DIGITALOCEAN_"], &["digitalocean.com"]),
    sole("shopify_token", &[("shpat_", 32), ("shpss_", 32)], &["SHOPIFY_"], &["myshopify.com", "shopify.com"]),
    sole("linear_key", &[("lin_api_", 32)], &["LINEAR_"], &["linear.app"]),
    sole("notion_token", &[("ntn_", 40)], &["NOTION_"], &["notion.com", "notion.so"]),
    shared("supabase_key", &[("sbp_", 40), ("sb_secret_", 24)], &[], &["supabase.com"]),
    shared("sentry_token", &[("sntrys_", 40), ("sntryu_", 40)], &["SENTRY_"], &["sentry.io"]),
    shared("vault_token", &[("hvs.", 24)], &[], &["hashicorp.cloud"]),
    sole("signing_key", &[("whsec_", 30), ("AGE-SECRET-KEY-1", 50)], &[], &[]),
];
