package schema

import (
	"slices"
)

// A Write is what a statement may do to a table's rows.
type Write struct {
	Inserts, Deletes bool
	Assigned         []*Column
	Moves            bool // rows may change site
}

// AnyWrite returns the write that may do anything to a table.
func AnyWrite(t *Table) Write {
	w := Write{Inserts: true, Deletes: true}
	for i := 0; t.Definition != nil && i < len(t.Definition.Columns); i++ {
		w.Assigned = append(w.Assigned, &t.Definition.Columns[i])
	}
	return w
}

// Duties are what a write leaves to the proxy.
type Duties struct {
	Maintains         bool // an index or a lineage rests on what it changes
	MeetsForeignKey   bool // so does a foreign key that is enforced
	ChecksOff         bool // the shards must run it without their checks of foreign keys, so the proxy does the work of all that it meets
	CascadeMayCollide bool // ON UPDATE CASCADE may give a child the unique value of another
}

// NeedRows reports whether the proxy must see the rows that are changed.
func (d Duties) NeedRows() bool { return d.Maintains || d.ChecksOff && d.MeetsForeignKey }

// Exist reports whether the shards cannot be left to do the write by themselves.
func (d Duties) Exist() bool { return d.Maintains || d.ChecksOff }

// With returns the duties of two writes together.
func (d Duties) With(other Duties) Duties {
	return Duties{
		d.Maintains || other.Maintains, d.MeetsForeignKey || other.MeetsForeignKey,
		d.ChecksOff || other.ChecksOff, d.CascadeMayCollide || other.CascadeMayCollide,
	}
}

// DutiesOf returns those of a write to a table.
func (d *Database) DutiesOf(t *Table, w Write) Duties { return d.dutiesOf(t, w, map[cascade]bool{}) }

// A cascade is a foreign key's action on a delete, or on an update.
type cascade struct {
	*Reference
	ofDelete bool
}

func (d *Database) dutiesOf(t *Table, w Write, seen map[cascade]bool) (duties Duties) {
	changes := func(parts Parts) bool { return w.Assigned != nil && d.mayChange(t, parts, w.Assigned) }
	stores := func(parts Parts) bool { return w.Inserts || w.Moves || changes(parts) }
	for _, x := range t.Indexes {
		duties.Maintains = duties.Maintains || stores(slices.Concat(x.Parts, t.KeyParts()))
	}
	duties.Maintains = duties.Maintains || t.lineageParts() != nil && stores(t.lineageParts())
	for _, r := range t.References {
		// A server also checks a key that is unchanged, if another column of its index changes.
		duties = duties.With(Duties{MeetsForeignKey: r.IsEnforced() && stores(r.CheckedOn()), ChecksOff: r.Crosses && (w.Inserts || w.Assigned != nil)})
	}
	for _, r := range t.Referrers {
		if w.Deletes {
			duties = duties.With(d.dutiesBehind(cascade{r, true}, r.OnDelete, seen))
		}
		if changes(r.ToParts) {
			duties = duties.With(d.dutiesBehind(cascade{r, false}, r.OnUpdate, seen))
		}
		duties.ChecksOff = duties.ChecksOff || w.Moves && (r.Crosses || r.Acts()) // to its old shard, the row is deleted
	}
	return duties
}

// dutiesBehind returns those of a write that a foreign key refers to. A server's own cascade would neglect any of the child's.
func (d *Database) dutiesBehind(c cascade, action Action, seen map[cascade]bool) Duties {
	duties := Duties{MeetsForeignKey: c.IsEnforced(), ChecksOff: c.Crosses, CascadeMayCollide: !c.ofDelete && c.MayCollide()}
	if !action.Changes() || c.Crosses || seen[c] {
		return duties
	}
	seen[c] = true
	w := Write{Deletes: c.ofDelete && action == Cascade}
	for i := 0; !w.Deletes && i < len(c.FromParts); i++ {
		w.Assigned = append(w.Assigned, c.FromParts[i].Column)
	}
	duties.ChecksOff = d.dutiesOf(c.From, w, seen).Exist()
	return duties
}

func (d *Database) mayChange(t *Table, parts Parts, assigned []*Column) bool {
	return slices.ContainsFunc(parts, func(p Part) bool {
		return p.IsComputed() || p.Column.StampsUpdates || slices.Contains(assigned, p.Column) || d.TriggerMayAssign(t, "UPDATE", p.Column)
	})
}

func (t *Table) lineageParts() (parts Parts) {
	if l := t.Lineage; l != nil {
		parts = parts.With(Parts{{Column: l.Key}, {Column: l.Root}})
	}
	for _, l := range t.Heirs {
		parts = parts.With(Parts{{Column: l.ParentKey}, {Column: l.ParentRoot}})
	}
	return parts
}

// CheckedParts returns those that the proxy must know of a new row. With references set, it is to check the foreign keys.
func (t *Table) CheckedParts(references bool) Parts {
	parts := t.KeyParts().With(t.lineageParts())
	for _, x := range t.Indexes {
		parts = parts.With(x.Parts)
	}
	for i := 0; references && i < len(t.References); i++ {
		parts = parts.With(t.References[i].FromParts)
	}
	return parts
}

// WatchedParts returns all the parts that are in some key of the table, or that a foreign key refers to.
func (t *Table) WatchedParts() Parts {
	parts := t.CheckedParts(true)
	for _, key := range t.Definition.Uniques {
		if ofKey := t.Definition.PartsOfKey(key); !ofKey.IsMultiValued() {
			parts = parts.With(ofKey)
		}
	}
	for _, r := range t.Referrers {
		parts = parts.With(r.ToParts)
	}
	return parts
}

// PrimaryParts returns those of the primary key, or nil.
func (d *Definition) PrimaryParts() Parts {
	if d.Primary == nil {
		return nil
	} else if d.Uniques == nil { // as of a temporary table
		return d.PartsOf(d.Primary)
	}
	return d.PartsOfKey(d.Uniques[0])
}
