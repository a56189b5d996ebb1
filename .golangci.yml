version: "2"

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, revive, rowserrcheck, unconvert, unparam]
  settings:
    # Imports point one way; docs/architecture.md draws it.
    depguard:
      rules:
        values:
          list-mode: lax
          files: ["**/conf/*.go", "**/router/*.go", "**/internal/{wire,sqltext,collation,schema,session,plan,memory,guard}/*.go", "!$test"]
          deny: &ours [{pkg: shardgate/, desc: imports point one way}]
          allow: [shardgate/conf, shardgate/router, shardgate/internal/wire, shardgate/internal/sqltext, shardgate/internal/collation,
            shardgate/internal/schema, shardgate/internal/session, shardgate/internal/memory]
        planning:
          list-mode: lax
          files: ["**/rewrite/*.go", "!$test"]
          deny: *ours
          allow: [shardgate/internal/wire, shardgate/internal/sqltext, shardgate/internal/schema, shardgate/internal/session,
            shardgate/internal/collation, shardgate/internal/plan, shardgate/internal/memory]
        backends:
          files: ["**/internal/{backend,sequence,catalog}/*.go", "!$test"]
          deny: [{pkg: shardgate/readsplit}, &xa {pkg: shardgate/xa}, &job {pkg: shardgate/internal/job}, &merge {pkg: shardgate/merge}, &gather {pkg: shardgate/internal/gather},
            &write {pkg: shardgate/internal/write}, &ddl {pkg: shardgate/internal/ddl},
            &admin {pkg: shardgate/internal/admin}, &rewrite {pkg: shardgate/rewrite}, &proxy {pkg: shardgate/proxy}]
        readsplit:
          files: ["**/readsplit/*.go", "!$test"]
          deny: [*xa, *job, *merge, *gather, *write, *ddl, *admin, *rewrite, *proxy]
        xa:
          files: ["**/xa/*.go", "!$test"]
          deny: [*job, *merge, *gather, *write, *ddl, *admin, *rewrite, *proxy]
        merge:
          files: ["**/merge/*.go", "**/internal/{job,gather,audit,reshard}/*.go", "!$test"]
          deny: [*write, *ddl, *admin, *rewrite, *proxy]
        write:
          files: ["**/internal/write/*.go", "!$test"]
          deny: [*ddl, *admin, *rewrite, *proxy]
        ddl:
          files: ["**/internal/ddl/*.go", "!$test"]
          deny: [*write, *admin, *rewrite, *proxy]
        admin:
          files: ["**/internal/admin/*.go", "!$test"]
          deny: [*rewrite, *proxy]
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
