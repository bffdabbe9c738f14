// What lives on other people's machines: infrastructure, repositories and registries.

@id("destroy-resources")
@mode("ask")
@severity("critical")
@description("This destroys cloud, cluster or infrastructure resources.")
@remediation("Show the user what would go, with a plan or a dry run, and let them apply it.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("destroys_resources") };

@id("delete-repository")
@mode("block")
@severity("critical")
@description("This deletes a hosted repository, with its issues and releases.")
@remediation("Ask the user to do it.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("deletes_repository") };

@id("publish")
@mode("ask")
@severity("high")
@description("This publishes or withdraws a package, image, release or repository, which cannot be taken back.")
@remediation("Rehearse it with `--dry-run` or as a draft, and let the user publish.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("publishes") };
