version: "2"

run:
  build-tags: [browser, deploy, kafka, long, release, soak, sqlite]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gochecknoinits
    - gocritic
    - godox
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # cgo writes 0 == 0 into the pointer checks that it generates.
      - {path: xslt/libxslt\.go, linters: [gocritic], text: dupSubExpr}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [penstock]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
