// Policies that rest on labels alone. Most runs touch a secret and then need the network, so they are switched off.
// One line under `[policy.modes]` switches each on, such as `no-write-down = "ask"`.

@id("no-egress-once-highly-confidential")
@mode("allow")
@severity("high")
@description("The run has read highly confidential data, so it may reach no host but its model's, and no MCP server.")
@remediation("Finish without the network, or ask the user to start a new conversation.")
forbid (principal, action in [Sondera::Action::"WebFetch", Sondera::Action::"PreToolUse"], resource)
when { context.flow.contains("highly_confidential_egress") };

@id("no-write-down")
@mode("allow")
@severity("medium")
@description("The run has read confidential data, so it may not write to a file with a lower label.")
@remediation("Write to a file that `[labels]` marks as equally confidential, or ask the user to start a new conversation.")
forbid (principal, action in [Sondera::Action::"FileWrite", Sondera::Action::"FileEdit"], resource)
when { context.flow.contains("write_down") };
