// A Cedar policy. Change it or delete it, then run `sondera policy validate` and `sondera policy test`.
// `sondera check --context 'make deploy'` shows everything that a condition can read.
@id("ask-before-deploy")
@description("Deploying needs a person's approval.")
@mode("ask")
forbid (principal, action == Sondera::Action::"ShellCommand", resource)
when {
  // `invocation` is each program of the command in turn, wherever it is nested.
  context.invocation.program == "make" && context.invocation.operands.contains("deploy")
};
