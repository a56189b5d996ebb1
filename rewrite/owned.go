package rewrite

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// While a table moves, its shards hold strays: rows that are not yet, or no longer, their own.
// A statement that its keys confine to one shard cannot meet any, since a key that passes its filters
// belongs there. One that is spread needs a condition on its anchor alone, as all else joins by the key.

// owned returns the condition that keeps a source's strays out, or nil if it has none.
func owned(src *source) plan.Template {
	if !src.sharded() || src.table.Strays.Len() == 0 {
		return nil
	}
	if src.takesNoAlias && src.table.Split != nil {
		return plan.Template{{Kind: plan.Owned, Table: src.table}}
	}
	return plan.Template{{Kind: plan.Owned, Table: src.table, Text: sqltext.QuoteName(src.alias) + "."}}
}

// ownedAnd is owned for the start of a conjunction.
func ownedAnd(src *source) plan.Template {
	if condition := owned(src); condition != nil {
		return plan.Wrap("", condition, " AND ")
	}
	return nil
}

// partEdits returns what changes in the outermost block when it is spread over shards.
// Unless more is nil, it is a further condition on the block's rows.
func (a *analysis) partEdits(s *scope, more plan.Template) []edit {
	return slices.Concat(a.keyLists, a.narrow(s, a.All(), more), a.requalified)
}

// narrow returns the edits that keep strays out of a block, or out of the derived table that anchors it.
func (a *analysis) narrow(s *scope, block sqltext.Span, more plan.Template) (edits []edit) {
	switch i := slices.IndexFunc(s.sources, a.isAnchor); {
	case i < 0:
	case s.sources[i].inner != nil:
		edits = a.narrow(s.sources[i].inner, a.blockSpan(s.sources[i].inner), nil)
	case more == nil:
		more = owned(s.sources[i])
	default:
		more = plan.Join(ownedAnd(s.sources[i]), more)
	}
	switch where := a.clauseIn(block, "WHERE"); {
	case more == nil:
		return edits
	case where.Empty():
		return append(edits, insertion(where.To, plan.Wrap(" WHERE ", more, "")))
	default:
		return append(edits, insertion(where.From+1, plan.SQL(" (")), insertion(where.To, plan.Wrap(") AND ", more, "")))
	}
}

// planClashes finds the keys in which an INSERT could take a stray for a duplicate, or change a row that strays refer to.
func (p *planner) planClashes(insert *plan.Insert, columns []string) error {
	assigns := p.mentions(p.All(), ":=") // so its values cannot be computed twice
	t := insert.Table
	uniques := t.LooseUniques()
	if t.Rule.Global && p.plan.Database.Moving && (insert.Replace || insert.Upsert) {
		uniques = t.Definition.Uniques
	}
	for _, unique := range uniques {
		key := keyOf(t.Definition, unique, columns)
		if t.Sharded() && insert.OutlivesDuplicates() && (key.Vague || assigns) {
			return refuseClash(t, unique)
		}
		if key.Parts != nil && !assigns {
			insert.Clashes = append(insert.Clashes, key)
		}
	}
	return nil
}

// noteClash notes an UPDATE that may meet a stray, and refuses one with IGNORE that it could make skip a row.
func (a *analysis) noteClash(write *writeDraft, t *schema.Table, assigned *schema.Column) {
	for _, unique := range t.LooseUniques() {
		if !slices.Contains(write.Clashing, t) {
			write.Clashing = append(write.Clashing, t)
		}
		if a.Is(a.Skip(a.Find(a.All(), "UPDATE")+1, "LOW_PRIORITY"), "IGNORE") && (unique.Partial || schema.IndexOf(unique.Columns, assigned.Name) >= 0) {
			a.fail(refuseClash(t, unique))
		}
	}
}

func refuseClash(t *schema.Table, unique schema.Unique) error {
	return wire.Refuse("this way to treat duplicates of the key "+unique.Name+" now",
		t.Name()+" is being resharded, and a row that belongs to another shard could pass for one", "use a plain INSERT or UPDATE, or "+afterTheMove)
}

const afterTheMove = "wait until SHOW RESHARD says done or cancelled"

var errProgramInMove = wire.Refuse("changing stored programs now", "the database is being resharded", afterTheMove)

// checkAtRest refuses DDL that involves a moving table.
func checkAtRest(t *schema.Table) error {
	if t.Moving {
		return wire.Refuse("DDL that involves "+t.Name()+" now", "that table is being resharded", afterTheMove)
	}
	return nil
}
