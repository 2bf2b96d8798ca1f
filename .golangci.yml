version: "2"

linters:
  default: standard
  enable:
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    errcheck:
      # Nothing can be done about a terminal that has gone.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    # Which folder may import which. Tests may import anything.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["${base-path}/internal/base/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
          deny: &project
            - pkg: github.com/steadfs/steadfs
              desc: see the import table in docs/architecture.md
        cluster:
          list-mode: lax
          files: ["${base-path}/internal/cluster/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
          deny: *project
        ops:
          list-mode: lax
          files: ["${base-path}/internal/ops/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/internal/ops/
          deny: *project
        journal:
          list-mode: lax
          files: ["${base-path}/journal/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/journal
          deny: *project
        blocks:
          list-mode: lax
          files: ["${base-path}/blocks/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/blocks
          deny: *project
        metadata:
          list-mode: lax
          files: ["${base-path}/metadata/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/journal
            - github.com/steadfs/steadfs/metadata
          deny: *project
        ha:
          list-mode: lax
          files: ["${base-path}/ha/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/ha$
            - github.com/steadfs/steadfs/ha/
          deny: *project
        client:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/blocks
            - github.com/steadfs/steadfs/client
          deny: *project
        fuse:
          list-mode: lax
          files: ["${base-path}/fuse/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/client
            - github.com/steadfs/steadfs/fuse
          deny: *project
        csi:
          list-mode: lax
          files: ["${base-path}/csi/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/internal/base/
            - github.com/steadfs/steadfs/internal/cluster/
            - github.com/steadfs/steadfs/client
            - github.com/steadfs/steadfs/csi
          deny: *project
        cmd:
          list-mode: lax
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - pkg: github.com/steadfs/steadfs/internal/testkit
              desc: it is for tests and the harness alone
            - pkg: github.com/steadfs/steadfs/cmd/steadfs/internal/clitest
              desc: it is for tests alone
        # The packages of cmd share code only through cli.
        audiences:
          list-mode: lax
          files: ["${base-path}/cmd/steadfs/internal/**", "!$test"]
          allow:
            - github.com/steadfs/steadfs/cmd/steadfs/internal/cli$
          deny:
            - pkg: github.com/steadfs/steadfs/cmd
              desc: move what commands share to cli
        harness:
          list-mode: lax
          files: [$all, "!${base-path}/harness/**", "!${base-path}/cmd/steadfs/internal/harness/**", "!$test"]
          deny:
            - pkg: github.com/steadfs/steadfs/harness
              desc: only the harness command may reach the harness

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/steadfs/steadfs]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
