version: "2"
linters:
  default: standard
  enable: [errorlint, nilerr, bodyclose, usetesting, modernize, misspell, nolintlint]
  exclusions:
    presets: [std-error-handling]
  settings:
    staticcheck:
      # ST1005 is off because many error texts are Salt's own sentences, which scripts parse.
      checks: [all, -ST1005, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022]
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
