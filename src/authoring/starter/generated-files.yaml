# A rule: one test of a call, with examples that `sondera policy test` runs.
# `sondera policy show generated-files` prints the Cedar that it becomes.
schema_version: 4
id: generated-files
title: Leave generated files to their generator
description: This file is generated, so a change made by hand will be lost.
mode: flag # or allow, ask, fix, block
severity: low
remediation: Change its source, then run the generator.
evaluation:
  kind: deterministic
  predicate:
    kind: content_regex
    path_glob: "*.generated.*"
    pattern: "."
examples:
  - input: { kind: content, path: src/api.generated.ts, content: "export {}", coverage: full }
    expected: violation
  - input: { kind: content, path: src/api.ts, content: "export {}", coverage: full }
    expected: ok
