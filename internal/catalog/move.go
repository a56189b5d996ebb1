package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// A move is in the record from RESHARD START until its last stray row is gone.
type move struct {
	ID       string              `json:"id"`
	Fenced   bool                `json:"fenced,omitempty"` // no proxy routes without knowing of it
	Switched bool                `json:"switched,omitempty"`
	Cleared  bool                `json:"cleared,omitempty"`  // all that is left to do is to drop some tables' schema.RootColumn
	Handover string              `json:"handover,omitempty"` // the mover's progress at the switch, which a failover of the home shard must not lose
	Other    layout              `json:"other"`              // the new one before the switch, the old one after it
	Leaving  map[string][]string `json:"leaving,omitempty"`  // the DSNs of shards that the new one lacks, without passwords
}

// members returns the shards of both layouts, those that serve first.
func (r *record) members() layout {
	all := layout{Shards: slices.Clone(r.Shards)}
	if r.Move != nil {
		for _, m := range r.Move.Other.Shards {
			if r.index(m.Name) < 0 {
				all.Shards = append(all.Shards, m)
			}
		}
	}
	return all
}

// Move is a change of placement, planned or under way.
type Move struct {
	ID                        string
	Fenced, Switched, Cleared bool

	// From and To list the same Shards, and have their own in All. The Strays of a table in From
	// are the shards that may gain rows; those in To are the shards that may lose some.
	From, To *schema.Database
	Shards   []*backend.Shard // nil for one that this proxy's file lacks
	Tables   []string         // that exist and are Moving. Both sides have schema.EntryTable among their Tables.

	record *record
}

// Serving returns the side by which statements are routed.
func (m *Move) Serving() *schema.Database {
	if m.Switched {
		return m.To
	}
	return m.From
}

// LockPrefix is that of the connections which route by this stage.
func (m *Move) LockPrefix() string {
	return backend.Identity{Cluster: m.record.Cluster, Epoch: m.record.Epoch}.LockPrefix()
}

// clientTables returns the Tables that clients can see.
func (m *Move) clientTables() []string {
	return slices.DeleteFunc(slices.Clone(m.Tables), schema.IsOwn)
}

// Home returns the home shard, which is on both sides.
func (m *Move) Home() *backend.Shard { return m.Shards[schema.Home] }

// planMove describes the record's move, and marks its tables. The file must be for one of its sides.
func (s *refresh) planMove(context.Context) (err error) {
	if s.next.Move == nil {
		return nil
	}
	if s.move, err = s.describe(s.next); err != nil {
		return err
	}
	for name, marked := range s.move.Serving().Tables {
		if name == schema.EntryTable {
			continue
		}
		t := s.tables.database.Tables[name]
		if t == nil {
			t = s.tables.database.Table(name)
			s.tables.database.Tables[name] = t
		}
		t.Moving = marked.Moving
		if t.Sharded() { // elsewhere, strays are in physical tables that no statement reads
			t.Strays = marked.Strays
			t.Strays.Intersect(&t.Holders)
		}
	}
	s.tables.database.Moving = true
	if i := slices.Index(s.move.Shards, nil); i >= 0 {
		s.lacks = s.move.From.Shards[i]
	}
	if !s.fileDone && !s.fileIs(s.next.layout) && (s.next.Move.Switched || !s.fileIs(s.next.Move.Other)) {
		s.tables.fileApplies = false
		s.faults = append(s.faults, fmt.Errorf("database %s: rows of %s are being moved, "+
			"and the file has neither the placement in use nor the one that they move to; "+
			"use the file of RESHARD START until the move is done or cancelled", s.file.Name, cmp.Or(strings.Join(s.move.clientTables(), ", "), "its tables")))
	}
	return nil
}

// fileIs reports whether the file describes a layout.
func (cs *census) fileIs(l layout) bool {
	isNew := func(shard conf.Shard) bool { return l.index(shard.Name) < 0 }
	return len(l.Shards) == len(cs.file.Shards) && !slices.ContainsFunc(cs.file.Shards, isNew) &&
		reflect.DeepEqual(listed(l.Tables), listed(cs.ofFile()))
}

// listed returns what a file can say of placements.
func listed(tables map[string]placement) map[string]placement {
	kept := map[string]placement{}
	for name, p := range tables {
		p.KeyKind, p.Months = "", 0
		if !reflect.DeepEqual(p, placement{}) {
			kept[name] = p
		}
	}
	return kept
}

// describe builds both sides of a record's move from the tables that the refresh has found.
func (s *refresh) describe(r *record) (*Move, error) {
	m := &Move{ID: r.Move.ID, Fenced: r.Move.Fenced, Switched: r.Move.Switched, Cleared: r.Move.Cleared, record: r}
	var names []string
	for _, member := range r.members().Shards {
		names, m.Shards = append(names, member.Name), append(m.Shards, s.shards[member.Name])
	}
	from, to := r.layout, r.Move.Other
	if m.Switched {
		from, to = to, from
	}
	var err error
	if m.From, err = s.tables.side(names, from, to); err == nil {
		m.To, err = s.tables.side(names, to, from)
	}
	for _, name := range slices.Sorted(maps.Keys(m.From.Tables)) {
		if t := m.From.Tables[name]; t.Moving && t.Definition != nil {
			m.Tables = append(m.Tables, name)
		}
	}
	return m, err
}

func (tp *tablePlanner) side(shards []string, own, other layout) (*schema.Database, error) {
	d := &schema.Database{Name: tp.file.Name, Shards: shards, Tables: map[string]*schema.Table{}, Programs: tp.database.Programs}
	sameShards := len(own.Shards) == len(shards) && len(other.Shards) == len(shards)
	for _, m := range own.Shards {
		d.All.Add(slices.Index(shards, m.Name))
	}
	names := slices.Concat(slices.Collect(maps.Keys(tp.database.Tables)), slices.Collect(maps.Keys(own.Tables)), slices.Collect(maps.Keys(other.Tables)))
	for _, name := range append(names, schema.EntryTable) {
		here, there, definition := own.Tables[name], other.Tables[name], tp.database.Table(name).Definition
		if name == schema.EntryTable {
			here.location, there.location, definition = own.Entries, other.Entries, entryDefinition
		}
		t, err := tp.placed(name, here, d)
		if err != nil {
			return d, fmt.Errorf("table %s: %w", name, err)
		}
		t = t.With(definition)
		t.ViewText = tp.database.Table(name).ViewText
		t.Moving = !reflect.DeepEqual(here.location, there.location) || !sameShards && !t.Whole() && name != schema.EntryTable
		for i, shard := range shards {
			if there.adds(here.location, shard, shards[schema.Home]) {
				t.Strays.Add(i)
			}
		}
		d.Tables[name] = t
	}
	d.ListSplits()
	return d, nil
}
