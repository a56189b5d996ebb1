// Package rewrite turns a statement into a plan: what goes to which shard, as what SQL.
// It is not for use outside shardgate.
//
// Planning does no I/O. It depends only on the catalog, the plan.Scope and the
// statement's shape; a literal that it reads becomes a guard. Work is spread over
// shards only where that is known to give one server's answer, and is refused otherwise.
//
// [Plan] picks a package by the first word. A query is parsed (syntax), has its names resolved
// (resolve) and its route found (route), and is then planned as a read or a write (read, dml). If that ends in
// a plan.GatherNeeded, it is planned anew, on copies of its tables (gather). INSERT, SET, SHOW and DDL
// are read from their tokens (dml, command, ddl).
package rewrite

import (
	"errors"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/command"
	"shardgate/rewrite/internal/ddl"
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/gather"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Plan plans a statement for a session. Where the values lead to several shards, the plan may refuse
// them. With gathered set, it returns the plan for that case, or nil if there is none.
func Plan(s *sqltext.Statement, catalog *schema.Catalog, session *session.State, gathered bool) (*plan.Plan, error) {
	made, err := buildOrGather(s, catalog, session, gathered)
	if wire.Code(err) != mysql.ER_NOT_SUPPORTED_YET {
		return made, err
	}
	b := draft.New(s, catalog, session)
	action, err := screen.LetHomeReject(b, err)
	if err != nil {
		return nil, err
	}
	return b.Complete(action), nil
}

func buildOrGather(s *sqltext.Statement, catalog *schema.Catalog, session *session.State, gathered bool) (*plan.Plan, error) {
	var why error
	if !gathered {
		made, err := build(draft.New(s, catalog, session))
		needed, ok := errors.AsType[*plan.GatherNeeded](err)
		if !ok {
			return made, err
		}
		why = needed.Why
	}
	b := draft.New(s, catalog, session)
	b.Gathers = true
	made, err := build(b)
	if errors.Is(err, syntax.ErrNotParsed) {
		return nil, why
	}
	return made, draft.Final(err)
}

func build(b *draft.Builder) (*plan.Plan, error) {
	defer b.ReleaseParsers()
	b.Build, b.Describe = build, resolve.Selected
	if err := screen.CheckText(b); err != nil {
		return nil, err
	}
	action, err := planAction(b)
	if err == nil {
		err = screen.Confine(b, action)
	}
	if err != nil {
		return nil, err
	}
	access.NoteSearch(b)
	return b.Complete(action), nil
}

func planAction(b *draft.Builder) (plan.Action, error) {
	switch {
	case b.Gathers:
		return gather.Plan(b)
	case len(b.Tokens) == 0:
		return &plan.Nothing{}, nil
	case command.AdminForm(b.SQL) != "":
		return command.Admin(b)
	case b.HasPhrase(0, "DROP", "PREPARE"):
		return command.Dynamic(b)
	case b.IsCompound():
		return command.Compound(b)
	case command.AnalyzesStatement(b):
		return command.Explain(b)
	case b.Is(0, "("):
		return planQuery(b)
	}
	if b.Is(0, "INSERT", "REPLACE", "UPDATE", "DELETE") {
		action, err := dml.ThroughView(b)
		if action != nil || err != nil {
			return action, err
		}
	}
	switch verb := strings.ToUpper(b.Name(0)); verb {
	case "SELECT", "WITH", "TABLE", "VALUES", "DO", "UPDATE", "DELETE":
		return planQuery(b)
	case "INSERT", "REPLACE":
		return dml.Insert(b)
	case "BEGIN", "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE":
		return command.TransactionControl(b)
	case "SET":
		return command.Set(b)
	case "USE":
		return command.Use(b.SQL)
	case "SHOW":
		return command.Show(b)
	case "EXPLAIN", "DESCRIBE", "DESC":
		return command.Explain(b)
	case "CREATE", "ALTER", "DROP", "TRUNCATE", "RENAME":
		return ddl.Plan(b)
	case "KILL":
		return command.Kill(b)
	case "CALL":
		return command.Call(b)
	case "PREPARE", "EXECUTE", "DEALLOCATE":
		return command.Dynamic(b)
	case "LOCK", "UNLOCK":
		return command.LockTables(b)
	case "LOAD":
		return dml.Load(b)
	case "ANALYZE", "CHECK", "OPTIMIZE":
		return ddl.Maintain(b)
	case "XA":
		return nil, wire.Refuse("XA statements", "the proxy runs XA itself", "use BEGIN and COMMIT")
	default:
		return b.Unsupported(verb + " statements"), nil
	}
}
