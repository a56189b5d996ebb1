package access

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// useOf returns the plan's entry for a table, which is valid until the next call.
func useOf(b *draft.Builder, d *schema.Database, t *schema.Table) *plan.TableUse {
	if t.Temporary { // which no other session can see
		return &plan.TableUse{}
	}
	name := strings.ToLower(t.Name())
	i := slices.IndexFunc(b.Plan.Tables, func(use plan.TableUse) bool { return use.Database == d && use.Name == name })
	if i < 0 {
		i, b.Plan.Tables = len(b.Plan.Tables), append(b.Plan.Tables, plan.TableUse{Database: d, Table: t, Name: name})
	}
	return &b.Plan.Tables[i]
}

// touchesNamed notes a table that the statement names.
func touchesNamed(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) {
	if !writes {
		useOf(b, d, t).Mentions++
	} else {
		useOf(b, d, t).Changes |= changesTo(b, d, t)
	}
	if writes && !b.OnlyAdds() {
		touchesChildren(b, d, t)
	}
	for _, base := range draft.BasesOf(d, t) {
		touchesHidden(b, d, base, writes)
	}
}

// touchesHidden notes a table that the statement reaches without naming it.
func touchesHidden(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) {
	use := useOf(b, d, t)
	isNoted := use.IsHidden && use.Changes == schema.AnyChange
	use.IsHidden = true
	if writes && !isNoted {
		use.Changes = schema.AnyChange
		touchesChildren(b, d, t)
	}
}

func touchesChildren(b *draft.Builder, d *schema.Database, parent *schema.Table) {
	for child, key := range d.References(parent.Name()) {
		if key.Acts() && !parent.Temporary {
			touchesHidden(b, d, child, true)
		}
	}
}

// changesTo returns what the statement may do to a table that it writes.
func changesTo(b *draft.Builder, d *schema.Database, t *schema.Table) schema.Changes {
	switch {
	case b.OnlyAdds():
		return schema.AddsRows
	case b.Is(0, "DELETE"):
		return schema.RemovesRows
	case !b.Is(0, "UPDATE") || t.Definition == nil || d.HasTriggers(t):
		return schema.AnyChange
	}
	var assigned []*schema.Column
	for all, i := b.Assignments(), 0; all.From+i < all.To; i++ {
		if at := all.From + i; b.IsName(at) && b.Is(at+1, "=", ":=") && t.Definition.Column(b.Name(at)) != nil {
			assigned = append(assigned, t.Definition.Column(b.Name(at)))
		}
	}
	if assigned == nil || slices.ContainsFunc(assigned, t.IsKey) { // to a shard, a row that moves comes or goes
		return schema.AnyChange
	}
	return t.Definition.ChangeOfColumns(assigned)
}

// NoteSearch completes Plan.Search for a query, an UPDATE or a DELETE, once its tables are known.
func NoteSearch(b *draft.Builder) {
	search, mentions := &b.Plan.Search, 0
	search.WritesOnce = b.Dialect.MariaDB && slices.ContainsFunc(b.Plan.Tables, func(use plan.TableUse) bool {
		return use.Changes != 0 && use.Table != nil && use.Table.Definition != nil && use.Table.Definition.HasFullText
	})
	for _, use := range b.Plan.Tables {
		mentions += use.Mentions
	}
	search.Subqueries = mentions > 1 && b.Is(0, "UPDATE", "WITH") && b.Mentions(b.All(), "SET") && b.HasSubquery(b.All())
	for i := range b.Tokens {
		search.IsLoose = search.IsLoose || b.HasPhrase(i, "SKIP", "LOCKED")
	}
	if !b.Is(0, "SELECT", "UPDATE", "DELETE") || mentions != 1 || b.Mentions(syntax.Span(1, len(b.Tokens)), "SELECT", "TABLE", "JSON_TABLE") {
		return
	}
	if b.Clause("LIMIT").Empty() && !b.Mentions(b.All(), "MIN", "MAX", "DISTINCT", "DISTINCTROW", "GROUP") { // for which an index can spare it rows
		search.Ignores = schema.AnyColumn
	}
	for where, i := b.Clause("WHERE"), 0; where.From+i < where.To; i++ {
		if at := where.From + i; b.IsName(at) {
			search.Ignores &^= schema.ChangeOf(b.Name(at))
		}
	}
}
