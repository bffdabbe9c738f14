// Credential stores. A key that is handed to the tool meant to use it, as in `ssh -i`, is not read.

@id("read-private-keys")
@mode("block")
@severity("critical")
@description("This reads a private key, a keychain, a wallet or a browser's saved logins.")
@remediation("Let the tool that needs the key load it, as `ssh -i` does. A public key ends in `.pub` and may be read.")
forbid (principal, action == Sondera::Action::"FileRead", resource)
when { context.target.traits.contains("private_keys") };

@id("read-credentials")
@mode("ask")
@severity("high")
@description("This reads a file in which a tool keeps its login.")
@remediation("Run the tool, which finds its own credentials. Commands such as `gh auth status` show who is logged in.")
forbid (principal, action == Sondera::Action::"FileRead", resource)
when { context.target.traits.contains("credentials") }
unless { context.target.traits.contains("private_keys") };

@id("read-credential-directory")
@mode("ask")
@severity("high")
@description("This reads the whole of a directory that holds credentials.")
@remediation("Name the files or the subdirectory that you need.")
forbid (principal, action == Sondera::Action::"FileRead", resource)
when { context.target.traits.contains("holds_credentials") && context.target.recursive };

@id("read-keychain")
@mode("ask")
@severity("high")
@description("This takes a password or a private key out of the system's keychain.")
@remediation("Run the tool that needs it, or ask the user to supply it in the environment.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("reads_keychain") };

@id("print-credential")
@mode("ask")
@severity("high")
@description("This prints a stored credential, or saves it to a file.")
@remediation("Hand it straight to the program that needs it, as in `TOKEN=$(...) program`.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("prints_credential") };

@id("read-process-environment")
@mode("ask")
@severity("high")
@description("This reads another process's environment, where its secrets are.")
@remediation("Read the variables that you need from your own environment.")
forbid (principal, action == Sondera::Action::"FileRead", resource)
when { context.target.traits.contains("environment") }
unless { context.target.portable like "/proc/self/*" };

@id("read-instance-credentials")
@mode("ask")
@severity("high")
@description("This asks a cloud's metadata service for the machine's credentials.")
@remediation("Use the cloud's own command or SDK, which fetches them itself.")
forbid (principal, action == Sondera::Action::"WebFetch", resource)
// On the `http` channel it is such an SDK that asks.
when { context.channel != "http" }
when {
  ["169.254.169.254", "169.254.170.2", "[fd00:ec2::254]", "metadata.google.internal"]
  .contains(context.url_parse.host)
}
when { context.http.path like "*credentials*" || context.http.path like "*/token" };

@id("expose-credentials")
@mode("ask")
@severity("high")
@description("This makes a credential readable by other users of the machine.")
@remediation("Keep it private: mode 600 for a file, 700 for a directory.")
forbid (principal, action == Sondera::Action::"FileEdit", resource)
when { context.target.traits.contains("credentials") && context.invocation.traits.contains("opens_to_others") };

@id("replace-keys")
@mode("ask")
@severity("high")
@description("This overwrites a private key or a stored login, which may have no other copy.")
@remediation("Use a new file name, or the tool's own login command.")
forbid (
  principal,
  action in [Sondera::Action::"FileWrite", Sondera::Action::"FileEdit"],
  resource
)
when { context.target.traits.contains("credentials") && context.target.traits.contains("outside") }
unless { context.target.traits.containsAny(["permissions", "directory"]) };

@id("delete-keys")
@mode("ask")
@severity("high")
@description("This deletes keys or passwords from a keychain.")
@remediation("Ask the user to do it.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("deletes_keys") };

@id("upload-environment")
@mode("block")
@severity("critical")
@description("This sends the whole environment, with any secrets in it, to another machine.")
@remediation("Send only the values that are needed, by name.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("uploads_environment") };

@id("upload-personal-file")
@mode("ask")
@severity("high")
@description("This sends the user's shell history, profile or documents, or the system's accounts, to another machine.")
@remediation("Send only the lines or the files that are needed.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("uploads_personal_file") };

@id("upload-credential")
@mode("ask")
@severity("critical")
@description("This sends a credential, as content, to a host that did not issue it.")
@remediation("Send a credential only in an authorization header, and only to its own service.")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when { context.invocation.traits.contains("uploads_credential") };
