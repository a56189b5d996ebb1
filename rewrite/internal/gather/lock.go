package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// lock has the shards lock what the statement would. A write locks all that it reads.
func (g *gatherer) lock(writes bool) error {
	for n, block := range g.Blocks {
		if n.LockInfo == nil || n.LockInfo.LockType == ast.SelectLockNone {
			continue
		}
		whole := block.Span
		clause := syntax.Span(syntax.EndOfInto(g.Statement, g.ClauseIn(whole, "FOR").From), whole.To)
		clause.To = g.Find(clause, "INTO")
		if !g.Is(clause.From, "FOR", "LOCK") {
			return wire.Refuse("a locking clause after parentheses over several shards", "the proxy cannot tell which tables it is for", "put it inside")
		}
		of := g.Find(clause, "OF")
		tables := syntax.Edit{Span: syntax.Span(of, g.Find(syntax.Span(of, clause.To), "NOWAIT", "SKIP", "WAIT"))}
		g.edits, g.result.LocksOnlySources = append(g.edits, syntax.Edit{Span: clause}), false
		for _, src := range block.Sources {
			if len(n.LockInfo.Tables) == 0 || slices.ContainsFunc(n.LockInfo.Tables, func(t *ast.TableName) bool { return g.IsSameName(t.Name.O, src.Alias) }) {
				for _, locked := range resolve.Flatten([]*resolve.Source{src}, false) {
					g.portion(locked).lock = plan.Wrap(" ", syntax.Splice(clause, []syntax.Edit{tables}), "")
				}
			}
		}
	}
	for _, src := range g.copied {
		p := g.portion(src)
		switch {
		case slices.ContainsFunc(g.copied, func(other *resolve.Source) bool { return other.Table == src.Table && g.portion(other).target }):
			p.lock = plan.SQL(" FOR UPDATE")
		case writes && p.lock == nil:
			p.lock = plan.Template{{Kind: plan.SourceLock, Text: " LOCK IN SHARE MODE"}}
		}
		g.result.Locks = g.result.Locks || p.lock != nil
		g.Plan.Search.Unlocked = g.Plan.Search.Unlocked || p.lock == nil
	}
	return nil
}
