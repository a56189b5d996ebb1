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
          files: ["**/rewrite/*.go", "**/rewrite/internal/*/*.go", "!$test"]
          deny: *ours
          allow: [shardgate/internal/wire, shardgate/internal/sqltext, shardgate/internal/schema, shardgate/internal/session,
            shardgate/internal/collation, shardgate/internal/plan, shardgate/internal/memory, shardgate/rewrite/internal]
        planning-syntax:
          list-mode: lax
          files: ["**/rewrite/internal/syntax/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
        planning-draft:
          list-mode: lax
          files: ["**/rewrite/internal/draft/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax]
        planning-physical:
          list-mode: lax
          files: ["**/rewrite/internal/{physical,program}/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft]
        planning-access:
          list-mode: lax
          files: ["**/rewrite/internal/access/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft, shardgate/rewrite/internal/program]
        planning-screen:
          list-mode: lax
          files: ["**/rewrite/internal/screen/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft, shardgate/rewrite/internal/physical,
            shardgate/rewrite/internal/program, shardgate/rewrite/internal/access]
        planning-resolve:
          list-mode: lax
          files: ["**/rewrite/internal/{resolve,ddl,command}/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft, shardgate/rewrite/internal/physical,
            shardgate/rewrite/internal/program, shardgate/rewrite/internal/access, shardgate/rewrite/internal/screen]
        planning-route:
          list-mode: lax
          files: ["**/rewrite/internal/route/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft, shardgate/rewrite/internal/physical,
            shardgate/rewrite/internal/resolve]
        planning-read:
          list-mode: lax
          files: ["**/rewrite/internal/{read,dml}/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft, shardgate/rewrite/internal/physical,
            shardgate/rewrite/internal/program, shardgate/rewrite/internal/access, shardgate/rewrite/internal/screen,
            shardgate/rewrite/internal/resolve, shardgate/rewrite/internal/route]
        planning-gather:
          list-mode: lax
          files: ["**/rewrite/internal/gather/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}]
          allow: [shardgate/rewrite/internal/syntax, shardgate/rewrite/internal/draft, shardgate/rewrite/internal/physical,
            shardgate/rewrite/internal/access, shardgate/rewrite/internal/screen, shardgate/rewrite/internal/resolve,
            shardgate/rewrite/internal/route, shardgate/rewrite/internal/read, shardgate/rewrite/internal/dml]
        engine:
          files: ["**/internal/engine/*.go", "!$test"]
          deny: [{pkg: shardgate/rewrite}, {pkg: shardgate/proxy}]
        below-engine:
          files: ["$all", "!**/proxy/*.go", "!**/internal/engine/*.go"]
          deny: [{pkg: shardgate/internal/engine, desc: only package proxy runs the engine}]
        backends:
          files: ["**/internal/{backend,sequence,marks,catalog}/*.go", "!$test"]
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
          files: ["**/merge/*.go", "**/internal/{job,gather,index,enforce,audit,reshard}/*.go", "!**/rewrite/**", "!$test"]
          deny: [*write, *ddl, *admin, *rewrite, *proxy]
        write:
          files: ["**/internal/write/*.go", "!$test"]
          deny: [*ddl, *admin, *rewrite, *proxy]
        ddl:
          files: ["**/internal/ddl/*.go", "!**/rewrite/**", "!$test"]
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
