package reshard

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A place is a physical table. The two sides of a move may share one.
type place struct {
	shard int
	name  string
}

// A side is a table under one placement.
type side struct {
	*schema.Table
	places []place
	keys   []*schema.Column // in the form in which they are selected
}

func newSide(t *schema.Table) side {
	s := side{Table: t}
	for _, site := range t.Sites() {
		s.places = append(s.places, s.placeAt(site))
	}
	for _, key := range t.KeyColumns() {
		s.keys = append(s.keys, key.AsKey())
	}
	return s
}

func (s side) placeAt(site schema.Site) place { return place{site.Shard, s.NameAt(site)} }

// homes returns where a row belongs, given the values of the side's keys.
func (s side) homes(keys []wire.Value) ([]place, error) {
	if !s.Sharded() {
		return s.places, nil
	}
	if s.Key == nil { // it has yet to get schema.RootColumn
		return nil, nil
	}
	values := make([]schema.Constant, len(s.keys))
	for i, key := range s.keys {
		values[i] = key.Constant(&keys[i])
	}
	site, err := s.SiteOf(values)
	if err != nil {
		var described []string
		for i, key := range s.keys {
			described = append(described, fmt.Sprintf("%s = %.100q", key.Name, keys[i].Data))
		}
		return nil, failf("a row of %s has no place: %w", s.Name(), private(strings.Join(described, " and ")+": "+err.Error()))
	}
	return []place{s.placeAt(site)}, nil
}

// foreignAt returns SQL for the rows at a place that do not belong there.
func (s side) foreignAt(p place) string {
	switch i := slices.Index(s.places, p); {
	case i < 0:
		return "TRUE"
	case s.Sharded():
		return "NOT (" + s.OwnsAt(s.Sites()[i], "") + ")"
	}
	return "FALSE"
}

// A table is one that moves. Before the switch its own side is the old one, and after it the new one.
type table struct {
	own, other side
	primary    []*schema.Column
	keyed      []*schema.Column // those, and then the others that place a row on its own side
	stored     []*schema.Column // all but the generated ones
	computed   []*schema.Column // those that are kept on disk, whose values may depend on the settings of the session that wrote them
	byPrimary  *selector

	sources []place // of its own side, with rows that the other has elsewhere
	targets []place // of the other side, with rows that its own has elsewhere: the strays
}

func tablesOf(m *catalog.Move) map[string]*table {
	all := map[string]*table{}
	for _, name := range m.Tables {
		t := &table{own: newSide(m.From.Tables[name]), other: newSide(m.To.Tables[name])}
		if m.Switched {
			t.own, t.other = t.other, t.own
		}
		d := t.own.Definition
		t.primary = columnsOf(d, d.Primary)
		t.keyed = slices.Concat(t.primary, keep(t.own.KeyColumns(), func(key *schema.Column) bool { return !slices.Contains(t.primary, key) }))
		t.byPrimary = &selector{t, t.primary}
		for i := range d.Columns {
			if !d.Columns[i].Generated {
				t.stored = append(t.stored, &d.Columns[i])
			}
		}
		t.targets = keep(t.other.places, func(p place) bool { return t.own.Strays.Has(p.shard) })
		t.sources = keep(t.own.places, func(p place) bool {
			if t.own.Rule.Global {
				return p.shard == schema.Home && t.targets != nil
			}
			return t.targets != nil && (t.other.Rule.Global || t.other.Strays.Has(p.shard))
		})
		all[name] = t
	}
	return all
}

// isShared reports whether clients use a place too.
func (t *table) isShared(p place) bool { return slices.Contains(t.own.places, p) }

// leavingAt returns SQL for at least the rows of a source that have a target.
func (t *table) leavingAt(p place) string {
	if t.own.Rule.Global || t.other.Rule.Global {
		return "TRUE"
	}
	return t.other.foreignAt(p)
}

// keys returns the columns that start every row that is read.
func (t *table) keys() []*schema.Column { return slices.Concat(t.own.keys, t.other.keys) }

// isStray reports whether a row, which starts with its keys, is where only the other side puts it.
func (t *table) isStray(p place, cells []wire.Value) (bool, error) {
	if !t.isShared(p) {
		return true, nil
	}
	homes, err := t.own.homes(cells)
	if err != nil || slices.Contains(homes, p) {
		return false, err
	}
	if others, _ := t.other.homes(cells[len(t.own.keys):]); !slices.Contains(others, p) { // so it is no copy
		return false, t.errMisplaced()
	}
	return true, nil
}

// destinations returns the targets of a row that a source has, which starts with its keys.
func (t *table) destinations(source place, cells []wire.Value) ([]place, error) {
	homes, err := t.own.homes(cells)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(homes, source):
	case slices.Contains(t.targets, source):
		return nil, nil
	default:
		return nil, t.errMisplaced()
	}
	others, err := t.other.homes(cells[len(t.own.keys):])
	return keep(others, func(p place) bool { return !slices.Contains(homes, p) }), err
}

// describe returns a condition for the row that has the given stored columns.
func (t *table) describe(cells []wire.Value) private {
	key := make([]wire.Value, len(t.primary))
	for i, column := range t.primary {
		if at := slices.Index(t.stored, column); at >= 0 {
			key[i] = cells[at]
		}
	}
	return private(conditions(t.primary, []tuple{tupleOf(t.primary, key)})[0])
}

func (t *table) errMisplaced() error {
	return failf("%s has rows where its present rule does not put them, and they would be lost; RESHARD CANCEL, and see CHECK SHARDS", t.own.Name())
}

func columnsOf(d *schema.Definition, names []string) (columns []*schema.Column) {
	for _, name := range names {
		columns = append(columns, d.Column(name))
	}
	return columns
}

func keep[T any](items []T, wanted func(T) bool) (kept []T) {
	for _, item := range items {
		if wanted(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
