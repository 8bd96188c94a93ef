version: "2"

run:
  build-tags: [proxies]

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  exclusions:
    rules:
      # A Reader's end is io.EOF itself; an error that wraps it is a failure.
      - linters: [errorlint]
        source: "[=!]= io\\.EOF"
      # The README's example reads as a user would write it.
      - linters: [errcheck, gocritic]
        path: example_test\.go
        source: defer resp\.Body\.Close|log\.Fatal
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      # Handlers and goroutines must go on after a failed check.
      disable: [require-error]

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
