// Package command plans the statements that are neither queries, writes nor schema changes: SET, SHOW, CALL,
// transactions, locks and the proxy's own.
package command

import (
	"shardgate/internal/plan"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Use plans USE.
func Use(s *syntax.SQL) (plan.Action, error) {
	if !s.IsName(1) || len(s.Tokens) > 2 {
		return nil, s.SyntaxError(min(2, len(s.Tokens)))
	}
	return &plan.Use{Name: s.Name(1)}, nil
}

// Kill plans KILL.
func Kill(b *draft.Builder) (plan.Action, error) {
	id := syntax.Span(b.Skip(b.Skip(1, "CONNECTION"), "QUERY"), len(b.Tokens))
	if id.Empty() || b.Is(id.From, "HARD", "SOFT", "ID", "USER") {
		return b.Unsupported("KILL statements of this form"), nil
	}
	return &plan.Kill{Session: id, StatementOnly: b.Is(1, "QUERY")}, screen.Operand(b, id)
}
