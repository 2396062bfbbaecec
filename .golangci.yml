version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Releasing a resource or printing a message has no better way to fail.
      - linters: [errcheck]
        text: Error return value of .(.*\.(Close|Rollback|Disconnect)|fmt\.Fprint(f|ln)?). is not checked

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
