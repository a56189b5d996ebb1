package command

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// adminForms gives the syntax of the proxy's own statements, by their first two words.
var adminForms = map[string]string{
	"SHOW XA":         "SHOW XA TRANSACTIONS ['id']",
	"RESOLVE XA":      "RESOLVE XA 'id' COMMIT, ROLLBACK or ACCEPT, or RESOLVE XA ALL ACCEPT",
	"SHOW SHARDS":     "SHOW SHARDS",
	"SHOW SHARD":      "SHOW SHARD RULES, INDEXES, QUERIES or POSITIONS",
	"CHECK SHARDS":    "CHECK SHARDS [table]",
	"SHOW RESHARD":    "SHOW RESHARD",
	"RELOAD CONFIG":   "RELOAD CONFIG",
	"DISABLE BACKEND": "DISABLE BACKEND 'host:port'",
	"ENABLE BACKEND":  "ENABLE BACKEND 'host:port'",
}

// AdminForm returns the syntax of the statement if it is one of the proxy's own, or "".
func AdminForm(s *syntax.SQL) string {
	switch {
	case s.Is(0, "RESHARD"):
		return "RESHARD PLAN, START, PAUSE, RESUME, CANCEL, SWITCH, FINISH or DISCARD"
	case s.IsName(1):
		return adminForms[s.Phrase(syntax.Span(0, 2))]
	}
	return ""
}

// Admin plans a statement of the proxy's own.
func Admin(b *draft.Builder) (plan.Action, error) {
	if !b.Session.User.Admin {
		return nil, wire.Errorf(mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, "Access denied; you need \"admin: true\" in the proxy's configuration for %s",
			b.Phrase(syntax.Span(0, min(2, len(b.Tokens)))))
	}
	b.Plan.Reusable = false
	switch {
	case b.IsExactly("SHOW", "XA", "TRANSACTIONS"):
		return &plan.ShowXA{}, nil
	case b.IsExactly("SHOW", "XA", "TRANSACTIONS", syntax.AnyString):
		return &plan.ShowXA{One: true, ID: b.Name(3)}, nil
	case b.IsExactly("RESOLVE", "XA", syntax.AnyString, "COMMIT"), b.IsExactly("RESOLVE", "XA", syntax.AnyString, "ROLLBACK"):
		return &plan.ResolveXA{ID: b.Name(2), Commit: b.Is(3, "COMMIT")}, nil
	case b.IsExactly("RESOLVE", "XA", syntax.AnyString, "ACCEPT"):
		return &plan.AcceptLoss{ID: b.Name(2)}, nil
	case b.IsExactly("RESOLVE", "XA", "ALL", "ACCEPT"):
		return &plan.AcceptLoss{All: true}, nil
	case b.IsExactly("SHOW", "SHARDS"):
		return &plan.ShowShards{}, nil
	case b.IsExactly("SHOW", "SHARD", "RULES"):
		return &plan.ShowRules{}, nil
	case b.IsExactly("SHOW", "SHARD", "INDEXES"):
		return &plan.ShowIndexes{}, nil
	case b.IsExactly("SHOW", "SHARD", "QUERIES"):
		return &plan.ShowQueries{}, nil
	case b.IsExactly("SHOW", "SHARD", "POSITIONS"):
		return &plan.ShowPositions{}, nil
	case b.IsExactly("RELOAD", "CONFIG"):
		return &plan.Reload{}, nil
	case b.IsExactly("SHOW", "RESHARD"):
		return &plan.Reshard{Verb: "SHOW"}, nil
	case b.Is(0, "RESHARD") && len(b.Tokens) == 2 && b.Is(1, "PLAN", "START", "PAUSE", "RESUME", "CANCEL", "SWITCH", "FINISH", "DISCARD"):
		return &plan.Reshard{Verb: strings.ToUpper(b.Name(1))}, nil
	case b.IsExactly("CHECK", "SHARDS"):
		return &plan.CheckShards{}, nil
	case b.Is(0, "CHECK") && b.IsName(2):
		if name, err := b.TableAt(2); err != nil || name.To == len(b.Tokens) {
			return &plan.CheckShards{Table: name.Spelled}, err
		}
	case b.IsExactly("DISABLE", "BACKEND", syntax.AnyString), b.IsExactly("ENABLE", "BACKEND", syntax.AnyString):
		return &plan.SwitchBackend{Addr: b.Name(2), Disable: b.Is(0, "DISABLE")}, nil
	}
	return nil, wire.Errorf(mysql.ER_PARSE_ERROR, "You have an error in your SQL syntax; write %s", AdminForm(b.SQL))
}
