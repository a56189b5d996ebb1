package enforce

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A server checks each row as it writes it, and finishes its cascades before it goes on. Mostly any order comes to the same.
// This file tells where it does not.

// An entanglement says whether it matters in which order a table's rows are deleted, and in which they are updated.
type entanglement struct{ ofDeletes, ofUpdates bool }

// IsTangled reports whether the cascade of one row of a table can decide what that of another does.
// It can if it comes back to the table, removes rows that would forbid the other, or changes columns that another foreign key goes by.
func (e *Enforcer) IsTangled(t *schema.Table, deletes bool) bool {
	found, isKnown := e.tangled[t]
	if !isKnown {
		found = entanglement{isTangled(t, true), isTangled(t, false)}
		if e.tangled == nil {
			e.tangled = map[*schema.Table]entanglement{}
		}
		e.tangled[t] = found
	}
	return e.References && (deletes && found.ofDeletes || !deletes && found.ofUpdates)
}

func isTangled(t *schema.Table, deletes bool) bool {
	changed, forbidding := []*schema.Table{t}, []*schema.Table(nil)
	for i := 0; i < len(changed); i++ {
		for _, r := range changed[i].Referrers {
			action := r.OnUpdate
			if deletes {
				action = r.OnDelete
			}
			assigns := action == schema.SetNull || action == schema.Cascade && !deletes
			switch {
			case !r.IsEnforced():
			case r.From == t || assigns && sharesColumns(r):
				return true
			case !action.Changes():
				forbidding = append(forbidding, r.From)
			case !slices.Contains(changed, r.From):
				changed = append(changed, r.From)
			}
		}
	}
	return slices.ContainsFunc(forbidding, func(other *schema.Table) bool { return slices.Contains(changed, other) })
}

// sharesColumns reports whether some column of a foreign key's child is at either end of another.
func sharesColumns(r *schema.Reference) bool {
	meets := func(parts schema.Parts) bool {
		return slices.ContainsFunc(parts, func(p schema.Part) bool { return slices.Contains(r.FromParts, p) })
	}
	return slices.ContainsFunc(r.From.References, func(other *schema.Reference) bool { return other != r && meets(other.FromParts) }) ||
		slices.ContainsFunc(r.From.Referrers, func(other *schema.Reference) bool { return meets(other.ToParts) })
}

// CanDeleteTogether reports whether the order in which some locked rows go does not matter, as it does not if no row refers to them.
func (e *Enforcer) CanDeleteTogether(t *schema.Table, rows []*Row) (bool, error) {
	if !e.IsTangled(t, true) {
		return true, nil
	} else if len(rows) == 1 {
		return false, nil
	}
	for _, r := range t.Referrers {
		if hasChildren, err := e.areReferred(r, rows); err != nil || hasChildren {
			return false, err
		}
	}
	return true, nil
}

// DependOnOrder reports whether some updates must be made one by one: a row takes a value that another gives up, or their cascades are tangled.
func (e *Enforcer) DependOnOrder(t *schema.Table, changes []Change) bool {
	for _, x := range t.Indexes {
		if x.Unique && passesValues(x.Parts, changes) {
			return true
		}
	}
	for _, key := range t.IDKeys() {
		if passesValues(t.Definition.PartsOfKey(key), changes) {
			return true
		}
	}
	return e.References && slices.ContainsFunc(t.Referrers, func(r *schema.Reference) bool {
		isMet := slices.ContainsFunc(changes, func(c Change) bool { return c.New != nil && c.Alters(r.ToParts) })
		return isMet && (e.IsTangled(t, false) || passesValues(r.ToParts, changes))
	})
}

func passesValues(parts schema.Parts, changes []Change) bool {
	givers := map[string]int{}
	for i, c := range changes {
		if value := c.Old.value(parts); value != nil && c.New != nil && c.Alters(parts) {
			givers[parts.Canonical(value)] = i
		}
	}
	for i, c := range changes {
		if value := c.New.value(parts); value != nil {
			if giver, exists := givers[parts.Canonical(value)]; exists && giver != i {
				return true
			}
		}
	}
	return false
}

func (e *Enforcer) noteMoved(t *schema.Table, rows []*Row) {
	if e.moved == nil {
		e.moved = map[Query]bool{}
	}
	for _, row := range rows {
		e.moved[row.Query(t)] = true
	}
}

// CheckUnmoved refuses to go on to a row that the cascade of an earlier one has taken from where the statement found it.
func (e *Enforcer) CheckUnmoved(t *schema.Table, row *Row) error {
	if e.moved == nil || !e.moved[row.Query(t)] {
		return nil
	}
	return wire.Refuse("this write to "+t.Name(), "the foreign key of one of its rows changes the shard key of a later one",
		"delete the rows that refer to others first")
}
