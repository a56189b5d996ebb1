package schema

import (
	"fmt"
	"slices"

	"shardgate/conf"
	"shardgate/router"
)

// Table is a logical table: its rule and, once it exists, its definition.
type Table struct {
	Rule       conf.Table
	Holders    ShardSet    // the shards that have the table
	Definition *Definition // nil while the table does not exist
	Key        *Column     // of a sharded table that exists
	Temporary  bool
	ViewText   string // of a view, in logical names
	ViewWrites ViewWrites
	Unusable   error // why its rows can be neither read nor written

	Moving bool     // a move is under way that changes its rule or its shards
	Strays ShardSet // the shards on which that may have put, or left, rows that belong elsewhere

	LeftOut []ForeignKey // those that the shards have not been given, under `foreign_keys: unenforced`

	// What Database.Connect finds, by the definitions and by Descent.
	Descent               Descent
	Indexes               []*Index
	References, Referrers []*Reference // its own foreign keys, and those that lead to it
	Lineage               *Lineage     // nil unless it has a parent
	Heirs                 []*Lineage   // of the tables whose parent it is

	// Split, unless it is nil, picks one of the physical tables inside a shard. It does so as a table picks a shard:
	// its Key is the split's own, and the shards that its methods speak of are the parts.
	Split   *Table
	IsSplit bool // this is such a one

	physical   physicalNames
	router     *router.Router
	shards     []int // for each of the router's shards, its index in the database
	shardNamed map[string]int
	layout     string // the same for tables that place equal keys alike
}

// ViewWrites is what a server says about writes through a view.
type ViewWrites struct {
	Allowed bool
	Checked bool // WITH CHECK OPTION
}

// NewTable places a table by its rule. over lists the shards that the rule speaks of.
func NewTable(rule conf.Table, over []conf.Shard, d *Database) (*Table, error) {
	t := &Table{Rule: rule}
	switch {
	case rule.Algorithm != "":
		var err error
		if t.router, err = router.New(rule, over); err != nil {
			return nil, err
		}
		t.layout = fmt.Sprint(rule.Algorithm, rule.VirtualNodes, rule.Ranges)
		t.shardNamed = map[string]int{}
		for _, shard := range over {
			t.shardNamed[shard.Name] = slices.Index(d.Shards, shard.Name)
			t.shards = append(t.shards, t.shardNamed[shard.Name])
			if rule.Algorithm != "range" {
				t.layout += fmt.Sprint(" ", shard.Name, "*", shard.Weight)
			}
		}
		t.Holders = d.All
		if rule.Split.Algorithm != "" {
			return t, t.split(len(over))
		}
	case rule.Global:
		t.Holders = d.All
	case rule.Shard != "":
		t.Holders = Only(slices.Index(d.Shards, rule.Shard))
	default:
		t.Holders = Only(Home)
	}
	return t, nil
}

// With returns a copy of the table that has the given definition.
func (t *Table) With(d *Definition) *Table {
	defined := *t
	defined.Definition, defined.Key = d, nil
	if t.Sharded() {
		defined.Key = d.Column(t.Rule.Key)
	}
	if t.Split != nil {
		defined.Split = t.Split.With(d)
	}
	return &defined
}

// Name returns the table's name as the server spells it.
func (t *Table) Name() string {
	if t.Definition != nil {
		return t.Definition.Name
	}
	return t.Rule.Name
}

// Sharded reports whether the table's rows are spread by a key.
func (t *Table) Sharded() bool { return t.router != nil }

// Whole reports whether one shard alone has the table.
func (t *Table) Whole() bool { return !t.Sharded() && !t.Rule.Global }

// ColocatedWith reports whether rows of the two tables with equal keys are on one shard.
// Tables that do not exist yet are judged by their rules alone.
func (t *Table) ColocatedWith(other *Table) bool {
	return t.Sharded() && t.IsSplit == other.IsSplit && t.layout == other.layout &&
		(t.Key == nil || other.Key == nil || t.Key.KeyKind() == other.Key.KeyKind())
}

// Sequence returns the shards of a range table from its lowest keys to its highest.
// It is nil if that would not put the rows in order: a shard has separate ranges, or NULL is not placed first.
func (t *Table) Sequence() (shards []int) {
	for _, r := range t.Rule.Ranges {
		shards = append(shards, t.shardNamed[r.Shard])
	}
	shards = slices.Compact(shards)
	if len(shards) == 0 || len(shards) != len(t.shards) {
		return nil
	}
	if null, err := t.Place(Constant{Kind: Null}); t.Key.Nullable && err == nil && null != shards[0] {
		return nil
	}
	return shards
}

// Share returns the part of a mod or hash table's keys that belong on a shard.
func (t *Table) Share(shard int) (share float64) {
	if index := slices.Index(t.shards, shard); index >= 0 {
		share, _ = t.router.Share(index)
	}
	return share
}

// NewTemporary returns a temporary table that has yet to be defined.
func NewTemporary(name string) *Table {
	return &Table{Rule: conf.Table{Name: name}, Holders: Only(Home), Temporary: true}
}
