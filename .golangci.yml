version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
    - zerologlint
  settings:
    depguard:
      rules:
        product:
          files: ["!$test", "!**/internal/pgtest/**", "!**/cmd/bench/**"]
          deny:
            - pkg: github.com/testcontainers
              desc: the binary does not link test code
            - pkg: github.com/pgratchet/pgratchet/internal/pgtest
              desc: the binary does not link test code
    errcheck:
      # Closing a connection that is being given up has no failure worth handling.
      exclude-functions:
        - (*github.com/jackc/pgx/v5.Conn).Close
        - (*github.com/jackc/pgx/v5/pgconn.PgConn).Close
    exhaustive:
      default-signifies-exhaustive: true
      # The kinds of object are an open set.
      ignore-enum-types: catalog\.Kind$
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [dupl, gocognit, unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/pgratchet/pgratchet]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
