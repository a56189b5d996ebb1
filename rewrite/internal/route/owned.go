package route

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// While a table moves, its shards hold strays: rows that are not yet, or no longer, their own.
// A statement that its keys confine to one shard cannot meet any, since a key that passes its filters
// belongs there. One that is spread needs a condition on its anchor alone, as all else joins by the key.

// owned returns the condition that keeps a source's strays out, or nil if it has none.
func owned(src *resolve.Source) plan.Template {
	if !src.Sharded() || src.Table.Strays.Len() == 0 {
		return nil
	}
	if src.TakesNoAlias && src.Table.Split != nil {
		return plan.Template{{Kind: plan.Owned, Table: src.Table}}
	}
	return plan.Template{{Kind: plan.Owned, Table: src.Table, Text: sqltext.QuoteName(src.Alias) + "."}}
}

// OwnedAnd is owned for the start of a conjunction.
func OwnedAnd(src *resolve.Source) plan.Template {
	if condition := owned(src); condition != nil {
		return plan.Wrap("", condition, " AND ")
	}
	return nil
}

// PartEdits returns what changes in the outermost block when it is spread over shards.
// Unless more is nil, it is a further condition on the block's rows.
func (r *Routing) PartEdits(s *resolve.Block, more plan.Template) []syntax.Edit {
	return slices.Concat(r.keyLists, r.narrow(s, r.All(), more), r.Requalified)
}

// narrow returns the edits that keep strays out of a block, or out of the derived table that anchors it.
func (r *Routing) narrow(s *resolve.Block, block sqltext.Span, more plan.Template) (edits []syntax.Edit) {
	switch i := slices.IndexFunc(s.Sources, r.IsAnchor); {
	case i < 0:
	case s.Sources[i].Inner != nil:
		edits = r.narrow(s.Sources[i].Inner, s.Sources[i].Inner.Span, nil)
	case more == nil:
		more = owned(s.Sources[i])
	default:
		more = plan.Join(OwnedAnd(s.Sources[i]), more)
	}
	switch where := r.ClauseIn(block, "WHERE"); {
	case more == nil:
		return edits
	case where.Empty():
		return append(edits, syntax.Insertion(where.To, plan.Wrap(" WHERE ", more, "")))
	default:
		return append(edits, syntax.Insertion(where.From+1, plan.SQL(" (")), syntax.Insertion(where.To, plan.Wrap(") AND ", more, "")))
	}
}
