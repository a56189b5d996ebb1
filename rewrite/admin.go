package rewrite

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// adminForms gives the syntax of the proxy's own statements, by their first two words.
var adminForms = map[string]string{
	"SHOW XA":         "SHOW XA TRANSACTIONS ['id']",
	"RESOLVE XA":      "RESOLVE XA 'id' COMMIT, or ROLLBACK",
	"SHOW SHARDS":     "SHOW SHARDS",
	"SHOW SHARD":      "SHOW SHARD RULES, QUERIES or POSITIONS",
	"CHECK SHARDS":    "CHECK SHARDS [table]",
	"SHOW RESHARD":    "SHOW RESHARD",
	"RELOAD CONFIG":   "RELOAD CONFIG",
	"DISABLE BACKEND": "DISABLE BACKEND 'host:port'",
	"ENABLE BACKEND":  "ENABLE BACKEND 'host:port'",
}

// adminForm returns the syntax of the statement if it is one of the proxy's own, or "".
func (p *planner) adminForm() string {
	switch {
	case p.Is(0, "RESHARD"):
		return "RESHARD PLAN, START, PAUSE, RESUME, CANCEL, SWITCH, FINISH or DISCARD"
	case p.IsName(1):
		return adminForms[p.phrase(span(0, 2))]
	}
	return ""
}

// admin plans a statement of the proxy's own.
func (p *planner) admin() (plan.Action, error) {
	if !p.session.User.Admin {
		return nil, wire.Errorf(mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, "Access denied; you need \"admin: true\" in the proxy's configuration for %s", p.phrase(span(0, min(2, len(p.Tokens)))))
	}
	p.plan.Reusable = false
	switch {
	case p.isExactly("SHOW", "XA", "TRANSACTIONS"):
		return &plan.ShowXA{}, nil
	case p.isExactly("SHOW", "XA", "TRANSACTIONS", quoted):
		return &plan.ShowXA{One: true, ID: p.Name(3)}, nil
	case p.isExactly("RESOLVE", "XA", quoted, "COMMIT"), p.isExactly("RESOLVE", "XA", quoted, "ROLLBACK"):
		return &plan.ResolveXA{ID: p.Name(2), Commit: p.Is(3, "COMMIT")}, nil
	case p.isExactly("SHOW", "SHARDS"):
		return &plan.ShowShards{}, nil
	case p.isExactly("SHOW", "SHARD", "RULES"):
		return &plan.ShowRules{}, nil
	case p.isExactly("SHOW", "SHARD", "QUERIES"):
		return &plan.ShowQueries{}, nil
	case p.isExactly("SHOW", "SHARD", "POSITIONS"):
		return &plan.ShowPositions{}, nil
	case p.isExactly("RELOAD", "CONFIG"):
		return &plan.Reload{}, nil
	case p.isExactly("SHOW", "RESHARD"):
		return &plan.Reshard{Verb: "SHOW"}, nil
	case p.Is(0, "RESHARD") && len(p.Tokens) == 2 && p.Is(1, "PLAN", "START", "PAUSE", "RESUME", "CANCEL", "SWITCH", "FINISH", "DISCARD"):
		return &plan.Reshard{Verb: strings.ToUpper(p.Name(1))}, nil
	case p.isExactly("CHECK", "SHARDS"):
		return &plan.CheckShards{}, nil
	case p.Is(0, "CHECK") && p.IsName(2):
		if name, err := p.tableAt(2); err != nil || name.to == len(p.Tokens) {
			return &plan.CheckShards{Table: name.spelled}, err
		}
	case p.isExactly("DISABLE", "BACKEND", quoted), p.isExactly("ENABLE", "BACKEND", quoted):
		return &plan.SwitchBackend{Addr: p.Name(2), Disable: p.Is(0, "DISABLE")}, nil
	}
	return nil, wire.Errorf(mysql.ER_PARSE_ERROR, "You have an error in your SQL syntax; write %s", p.adminForm())
}
