// Package rewrite turns a statement into a plan: what goes to which shard, as what SQL.
// It is not for use outside shardgate.
//
// Planning does no I/O. It depends only on the catalog, the plan.Scope and the
// statement's shape; a literal that it reads becomes a guard. Work is spread over
// shards only where that is known to give one server's answer, and is refused otherwise.
//
// [Plan] picks by the first word. A query is parsed (parse.go) and walked by an analysis, which
// finds its route. A merger then plans how several shards' rows combine. If that is refused, a
// gatherer plans the statement anew, on copies of its tables. INSERT, SET, SHOW and DDL are read
// from their tokens.
package rewrite

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A planner plans one statement.
type planner struct {
	*sqltext.Statement
	catalog *schema.Catalog
	session *session.State
	plan    *plan.Plan
	parsers []*parser.Parser

	gathers   bool
	defining  bool               // a view, which may read any table that its shard has a part of
	databases []*schema.Database // that it has named so far

	setsInsertID int        // the first token at which it calls LAST_INSERT_ID(expr), or 0
	functions    *footprint // of the stored ones that it calls, or nil
	triggered    bool
}

// Plan plans a statement for a session. Where the values lead to several shards, the plan may refuse
// them. With gathered set, it returns the plan for that case, or nil if there is none.
func Plan(s *sqltext.Statement, catalog *schema.Catalog, session *session.State, gathered bool) (p *plan.Plan, err error) {
	if !gathered {
		if p, err = (&planner{Statement: s, catalog: catalog, session: session}).run(); wire.Code(err) != mysql.ER_NOT_SUPPORTED_YET {
			return p, err
		}
	}
	if p, second := (&planner{Statement: s, catalog: catalog, session: session, gathers: true}).run(); !errors.Is(second, errNotParsed) {
		return p, second
	}
	return nil, err
}

func (p *planner) run() (*plan.Plan, error) {
	p.plan = &plan.Plan{Reusable: true}
	defer p.releaseParsers()
	if err := p.checkText(); err != nil {
		return nil, err
	}
	action, err := p.action()
	if err == nil {
		err = p.confine(action)
	}
	if err != nil {
		return nil, err
	}
	p.plan.Action = treeOf(action)
	if p.plan.Database == nil {
		p.plan.Database = p.anyDatabase()
	}
	slices.SortFunc(p.plan.Substitutions, func(a, b plan.Substitution) int {
		if a.Span.From == b.Span.From && a.Physical != b.Physical { // a part's name covers the database's before it
			if a.Physical {
				return -1
			}
			return 1
		}
		return a.Span.From - b.Span.From
	})
	return p.plan, nil
}

func (p *planner) action() (plan.Action, error) {
	switch {
	case p.gathers:
		return p.gather()
	case len(p.Tokens) == 0:
		return &plan.Nothing{}, nil
	case p.adminForm() != "":
		return p.admin()
	case p.Is(0, "("):
		return p.query()
	}
	switch verb := strings.ToUpper(p.Name(0)); verb {
	case "SELECT", "WITH", "TABLE", "VALUES", "DO", "UPDATE", "DELETE":
		return p.query()
	case "INSERT", "REPLACE":
		return p.insert()
	case "BEGIN", "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE":
		return p.transactionControl()
	case "SET":
		return p.set()
	case "USE":
		return p.use()
	case "SHOW":
		return p.show()
	case "EXPLAIN", "DESCRIBE", "DESC":
		return p.explain()
	case "CREATE", "ALTER", "DROP", "TRUNCATE", "RENAME":
		return p.ddl()
	case "KILL":
		return p.kill()
	case "CALL":
		return p.call()
	case "PREPARE", "EXECUTE", "DEALLOCATE":
		return p.dynamic()
	case "LOCK", "UNLOCK":
		return p.lockTables()
	case "LOAD":
		return p.load()
	case "ANALYZE", "CHECK", "OPTIMIZE":
		return p.maintain()
	case "XA":
		return nil, wire.Refuse("XA statements", "the proxy runs XA itself", "use BEGIN and COMMIT")
	default:
		return p.unsupported(verb + " statements"), nil
	}
}

func (p *planner) use() (plan.Action, error) {
	if !p.IsName(1) || len(p.Tokens) > 2 {
		return nil, p.syntaxError(min(2, len(p.Tokens)))
	}
	return &plan.Use{Name: p.Name(1)}, nil
}

func (p *planner) kill() (plan.Action, error) {
	id := span(p.Skip(p.Skip(1, "CONNECTION"), "QUERY"), len(p.Tokens))
	if id.Empty() || p.Is(id.From, "HARD", "SOFT", "ID", "USER") {
		return p.unsupported("KILL statements of this form"), nil
	}
	return &plan.Kill{Session: id, StatementOnly: p.Is(1, "QUERY")}, p.screenOperand(id)
}

// guard makes the plan hold only for statements with the same literal at token i.
func (p *planner) guard(i int) {
	p.plan.Guards = append(p.plan.Guards, plan.Guard{Token: i, Text: string(p.Bytes(p.Tokens[i]))})
}

func (p *planner) substitute(span sqltext.Span, with plan.Template) {
	p.plan.Substitutions = append(p.plan.Substitutions, plan.Substitution{Span: span, With: with})
}
