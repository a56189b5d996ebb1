package gather

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// checkSafeUpdates returns the error for a gathered UPDATE or DELETE under sql_safe_updates, or nil if a server surely allows it.
// A server goes by its plan, which the copies cannot show.
func checkSafeUpdates(g *gatherer, s *resolve.Block, deletes bool) error {
	if src := s.Sources[0]; len(s.Sources) == 1 {
		filters, hasWhere := g.portion(src).filters, !g.Clause("WHERE").Empty()
		isPlain := len(g.Blocks) == 0 && len(g.Hints) == 0 && g.MentionOf(src.TableRef).Hints.Empty()
		needsWhere := deletes && g.Dialect.MariaDB
		switch {
		case s.Limit != nil && (!needsWhere || filters != nil):
			return nil
		case !hasWhere && (s.Limit == nil || needsWhere):
			return wire.Errorf(mysql.ER_UPDATE_WITHOUT_KEY_IN_SAFE_MODE,
				"You are using safe update mode and you tried to update a table without a WHERE that uses a KEY column")
		case isPlain && slices.ContainsFunc(filters, func(f filter) bool { return usesIndex(g.Query, src, f) }):
			return nil
		}
	}
	return wire.Refuse("this UPDATE or DELETE over several shards under sql_safe_updates", "the proxy cannot tell whether one server would use a key for it",
		"change one table with a LIMIT, or SET sql_safe_updates = 0")
}

// usesIndex reports whether a filter compares the first column of an index with literals that need no conversion of it.
func usesIndex(s *resolve.Query, src *resolve.Source, f filter) bool {
	if f.equals == nil || f.equals.KeyKind() == "" || !startsIndex(src.Definition(), f.equals) {
		return false
	}
	at := s.ReferencesIn(f.span)[0].At
	name := syntax.Span(at, s.EndOfName(at))
	for i := f.span.From; i < f.span.To; i++ {
		kind := s.Tokens[i].Kind
		isValue := kind == sqltext.String || f.equals.KeyKind() == schema.IntegerKey && (kind == sqltext.Integer || kind == sqltext.Marker)
		if !isValue && !s.Is(i, "=", "IN", "(", ",", ")") && !name.Contains(syntax.Span(i, i+1)) {
			return false
		}
	}
	return true
}
