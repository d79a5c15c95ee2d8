version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - lll
    - misspell
    - modernize
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard: # Imports point downward: adapters, then the root package, then stores and encodings, then driver.
      rules:
        driver:
          files: ["**/driver/*.go"]
          list-mode: strict
          allow: [$gostd]
        encodings:
          files: ["**/internal/encoding/**/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/google/uuid
            - github.com/idem/idem/driver
            - github.com/idem/idem/internal/encoding
        stores: # A store knows nothing about records or keys.
          files:
            - "**/internal/{batch,boltfile,boltstore,claimtable,fileidentity,notify,sortedset}/**.go"
            - "**/internal/{claimlock,sqlcore,storechain,storeclock}/**.go"
            - "!$test"
          deny:
            - pkg: github.com/idem/idem$
              desc: a store must not import the root package
            - pkg: github.com/idem/idem/internal/encoding
              desc: a store keeps opaque entries
            - pkg: github.com/idem/idem/internal/queue
              desc: a store keeps opaque entries
        below-the-root:
          files: ["**/internal/{outboxcore,queue}/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/idem/idem/driver
            - github.com/idem/idem/internal/encoding
            - github.com/idem/idem/internal/queue
        root:
          files: ["${config-path}/*.go", "!$test"]
          deny:
            - pkg: github.com/idem/idem/internal/sqlcore
              desc: the root package imports only the embedded stores
            - pkg: github.com/idem/idem/internal/testsupport
              desc: only tests import test support
        adapters:
          files: ["**/{idemadmin,idemhttp,idemsmtp}/*.go", "**/internal/admin/*.go", "!$test"]
          deny:
            - pkg: github.com/idem/idem/internal/encoding/record
              desc: an adapter uses the root package's public API
            - pkg: github.com/idem/idem/internal/encoding/keycodec
              desc: an adapter uses the root package's public API
            - pkg: github.com/idem/idem/internal/boltstore
              desc: an adapter uses the root package's public API
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
