package catalog

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Writers look after every index and crossing foreign key that their catalog has. The record says
// for which of those the earlier rows have been looked after too, and forgets one as soon as writers do.

// BuildState is how far that has come.
type BuildState string

// The values of BuildState.
const (
	Building BuildState = "building"
	Ready    BuildState = "ready"
	Failed   BuildState = "failed"
)

// A buildRecord is what the record has of a Build.
type buildRecord struct {
	Tables []string   `json:"tables"` // on whose rules it depends, in lower case
	State  BuildState `json:"state"`
	Since  int64      `json:"since,omitempty"` // the generation that must be fenced before the rows are read
	Seal   int64      `json:"seal,omitempty"`  // of one that is ready: every shard's builtRow has at least this
	Note   string     `json:"note,omitempty"`  // why it has failed, which may name a row's values
}

// A Build is one pass over the rows of Table. It enters them in Index, as its own or as those of Heir, or checks Reference.
type Build struct {
	Key       string
	Table     *schema.Table
	Index     *schema.Index
	Heir      *schema.Lineage
	Reference *schema.Reference
	buildRecord
}

// Owner returns the table that has the index or the foreign key.
func (b Build) Owner() *schema.Table {
	if b.Index != nil {
		return b.Index.Table
	}
	return b.Table
}

// Builds returns those that the record has, finished or not. An index's own comes before those of its heirs.
func (c *Cluster) Builds() []Build { return c.builds }

// BuildsOf returns the builds that a database needs, without their states.
func BuildsOf(d *schema.Database) (all []Build) {
	add := func(b Build, other *schema.Table) {
		b.Tables = slices.Compact([]string{strings.ToLower(b.Table.Name()), strings.ToLower(other.Name())})
		all = append(all, b)
	}
	for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
		t := d.Tables[name]
		for _, x := range t.Indexes {
			id := hex.EncodeToString([]byte(x.ID))
			add(Build{Key: id, Table: t, Index: x}, t)
			for _, heir := range t.Heirs {
				if heir.Index() == x && heir.Child.Key == heir.Root {
					add(Build{Key: strings.ToLower(id + " " + heir.Child.Name() + "." + heir.Key.Name), Table: heir.Child, Index: x, Heir: heir}, t)
				}
			}
		}
		for _, r := range t.References {
			if r.Crosses && r.IsEnforced() {
				add(Build{Key: strings.ToLower(fmt.Sprint(name, ".", r.Name, r.Columns, r.Parent, r.ParentColumns)), Table: t, Reference: r}, r.To)
			}
		}
	}
	return all
}

// entriesOver returns the location of schema.EntryTable on some shards.
func entriesOver(shards []member) location {
	l := location{Key: schema.EntryKey, Algorithm: "hash", VirtualNodes: 256}
	for _, m := range shards {
		l.Over = append(l.Over, weighted{m.Name, 1})
	}
	slices.SortFunc(l.Over, func(a, b weighted) int { return cmp.Compare(a.Name, b.Name) })
	return l
}

// placeEntries completes a record that is new, or of an earlier format. A move that is under way then leaves them where they are.
func (r *record) placeEntries() {
	if r.Entries.Over != nil {
		return
	}
	r.Entries = entriesOver(slices.DeleteFunc(slices.Clone(r.Shards), func(m member) bool { return r.Move != nil && r.Move.Other.index(m.Name) < 0 }))
	if r.Move != nil {
		r.Move.Other.Entries = r.Entries
	}
}

var entryDefinition = &schema.Definition{
	Name: schema.EntryTable, Engine: "InnoDB", Primary: []string{schema.EntryKey},
	Columns: []schema.Column{
		{Name: schema.EntryKey, Type: "varbinary", Length: 64}, {Name: "value", Type: "blob"},
		{Name: "holders", Type: "mediumblob", Nullable: true}, {Name: "stamp", Type: "bigint"},
	},
}

// planIndexes connects the tables, and brings the record's builds up to what they need.
func (s *refresh) planIndexes(ctx context.Context) error {
	d := s.tables.database
	s.next.placeEntries()
	entries, err := s.tables.placed(schema.EntryTable, placement{location: s.next.Entries}, d)
	if err != nil {
		return err
	}
	d.Entries = entries.With(entryDefinition)
	for name, t := range d.Tables {
		t.Descent = s.next.descentOf(name)
	}
	d.Connect()
	for _, key := range s.next.Pending {
		key.addTo(d)
	}
	needed := BuildsOf(d)
	if s.mayRecord() {
		if err := s.recordBuilds(ctx, needed); err != nil {
			return err
		}
		s.recordRetiring()
	}
	for _, rule := range s.next.Retiring {
		rule.addTo(d)
	}
	d.Generation = s.next.Generation
	for _, b := range needed {
		recorded, isRecorded := s.next.Builds[b.Key]
		if b.Index != nil {
			d.Building = d.Building || recorded.State == Building
			b.Index.Ready = recorded.State == Ready && (b.Heir == nil || b.Index.Ready)
		}
		if isRecorded {
			b.buildRecord = recorded
			s.builds = append(s.builds, b)
		}
	}
	return nil
}

// descentOf returns a table's parent. One that a move is adopting has it from the start, so that writers keep its RootColumn right.
func (r *record) descentOf(name string) schema.Descent {
	of := r.Tables[name].Descent
	if r.Move != nil && !r.Move.Switched && !r.Move.Cleared {
		of = cmp.Or(of, r.Move.Other.Tables[name].Descent)
	}
	return schema.Descent{Parent: of.Parent, Key: of.Key, ParentRoot: of.ParentRoot}
}

// recordBuilds leaves those of unusable tables as they are, since this proxy's file may be all that is wrong with them.
func (s *refresh) recordBuilds(ctx context.Context, needed []Build) error {
	d, r := s.tables.database, s.next
	isInDoubt := func(b buildRecord) bool {
		return slices.ContainsFunc(b.Tables, func(name string) bool { return d.Table(name).Unusable != nil })
	}
	lost, err := s.lostSeal(ctx)
	if err != nil {
		return err
	}
	builds, generation := map[string]buildRecord{}, r.Generation+1
	for key, b := range r.Builds {
		if isInDoubt(b) {
			builds[key] = b
		}
	}
	for _, b := range needed {
		r.Indexed = r.Indexed || b.Index != nil
		if recorded, isRecorded := r.Builds[b.Key]; isRecorded {
			builds[b.Key] = recorded
		} else if !isInDoubt(b.buildRecord) {
			b.State, b.Since = Building, generation
			if isBare, err := s.isBare(ctx, b); err != nil {
				return err
			} else if isBare {
				b.State, b.Since = Ready, 0
			}
			builds[b.Key] = b.buildRecord
		}
	}
	r.Builds = nil
	for key, b := range builds {
		if b.State == Ready && b.Seal > lost {
			b = buildRecord{Tables: b.Tables, State: Building, Since: generation}
		}
		r.setBuild(key, b)
	}
	r.Existing = slices.DeleteFunc(slices.Sorted(maps.Keys(r.Tables)), func(name string) bool {
		return d.Table(name).Key == nil && (d.Table(name).Unusable == nil || !slices.Contains(r.Existing, name))
	})
	if len(r.Existing) == 0 {
		r.Existing = nil // as it is read back
	}
	return nil
}

func (r *record) setBuild(key string, b buildRecord) {
	if r.Builds == nil {
		r.Builds = map[string]buildRecord{}
	}
	r.Builds[key], r.Generation = b, max(r.Generation, b.Since)
}

// isBare reports whether a build has nothing to do. For an index, no proxy may have known the table without it.
func (s *refresh) isBare(ctx context.Context, b Build) (bool, error) {
	if !s.seesAll() || b.Index != nil && slices.Contains(s.next.Existing, b.Tables[0]) {
		return false, nil
	}
	for _, site := range b.Table.Sites() {
		shard := s.shards[s.next.Shards[site.Shard].Name]
		if !slices.Contains(s.up(), shard) {
			return false, nil
		}
		name := strings.ToLower(b.Table.NameAt(site))
		if s.outlines[shard.Name][name] == nil {
			continue
		}
		if found, err := s.rows.probeRows(ctx, shard, s.outlines[shard.Name][name].name); found || err != nil {
			return false, err
		}
	}
	return true, nil
}

// probeRows reports whether a table may have rows. It does not wait long for DDL that has locked it.
func (rc *rowChecker) probeRows(ctx context.Context, shard *backend.Shard, table string) (found bool, err error) {
	query := "SELECT 1 FROM " + shard.Table(table) + " LIMIT 1"
	if known, isKnown := rc.probed[[2]string{shard.Name, table}]; isKnown {
		return known, nil
	}
	err = backend.EachRow(ctx, shard.Primary().Probes, query, nil, func([]string) { found = true })
	if backend.ErrorNumber(err) != 0 {
		found, err = true, nil
	}
	rc.probed[[2]string{shard.Name, table}] = found
	return found, err
}
