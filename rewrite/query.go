package rewrite

import (
	"errors"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/read"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// planQuery plans a statement that needs the parser: SELECT, DO, UPDATE or DELETE. If that rejects it, it goes by the tokens.
func planQuery(b *draft.Builder) (plan.Action, error) {
	action, err := parsedQuery(b)
	if errors.Is(err, syntax.ErrNotParsed) {
		return byTokens(b, b.All())
	}
	return action, err
}

func parsedQuery(b *draft.Builder) (plan.Action, error) {
	parsed := b.All()
	if b.Is(0, "DELETE") {
		parsed.To = b.Clause("RETURNING").From
	}
	q, err := resolve.Statement(b, parsed, b.All())
	if err != nil {
		return nil, err
	}
	r, err := route.Of(q)
	if err != nil {
		return nil, err
	}
	switch n := q.Tree.(type) {
	case *ast.UpdateStmt:
		return dml.Update(r, n)
	case *ast.DeleteStmt:
		return dml.Delete(r, n)
	}
	return read.Plan(r)
}

// byTokens plans a query that the parser rejects. It runs if one shard certainly answers it.
func byTokens(b *draft.Builder, within sqltext.Span) (plan.Action, error) {
	b.Plan.Substitutions, b.Plan.Guards, b.Plan.Effects = nil, nil, nil
	verb := 0
	if b.Is(0, "WITH") {
		verb = b.Find(within, "SELECT", "UPDATE", "DELETE")
	}
	writes := b.Is(verb, "UPDATE", "DELETE")
	if writes {
		if err := b.CheckWritable(); err != nil {
			return nil, err
		}
	}
	pinned, refusal := screen.JudgeTokens(b, within, schema.ShardSet{}, writes)
	if refusal != nil {
		return b.Unparsed(refusal), nil
	}
	if writes {
		return draft.WriteTree(plan.Route{Pinned: pinned}, &plan.Write{Returning: true}, nil), nil
	}
	shares := b.Mentions(within, "SHARE")
	return draft.OnShard(pinned, &plan.Direct{Locks: shares || b.Mentions(within, "UPDATE"), Shares: shares}), nil
}
