package plan

import (
	"bytes"
	"slices"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// With these operators, a word lowers a row's relevance. Whether that stays above 0 depends on how many other rows have the word.
const loweringOperators = "<~"

var errLowersRelevance = wire.Refuse("the operators < and ~ of MATCH over several shards",
	"which rows they find depends on all the table's rows, and each shard has only its own", "leave them out of the search")

// CheckSearches returns an error unless each shard can tell by itself which of its rows a route's Searches find.
func (b *Binding) CheckSearches(r *Route) error {
	s := b.Statement
	for _, words := range r.Searches {
		for _, t := range s.Tokens[words.From:words.To] {
			text := s.Bytes(t)
			if i, _ := slices.BinarySearch(s.Markers, t.Start); t.Kind == sqltext.Marker && i < len(b.Params) {
				text = b.Params[i].Data
			}
			if bytes.ContainsAny(text, loweringOperators) {
				return errLowersRelevance
			}
		}
	}
	return nil
}
