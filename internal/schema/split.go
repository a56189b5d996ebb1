package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/conf"
	"shardgate/router"
)

// MaxParts is the most physical tables that a table can have on one shard.
const MaxParts = 64 * len(ShardSet{})

// physicalNames are all that a split table's parts have or, by month, will have.
type physicalNames struct {
	names []string       // by shard, if they are numbered across those, and then by part
	parts map[string]int // by name, as it is and in lower case

	logical []byte
}

func (t *Table) split(shards int) (err error) {
	rule := t.Rule.Split
	t.Split = &Table{IsSplit: true, Rule: conf.Table{Name: t.Rule.Name, Key: rule.Key, Algorithm: rule.Algorithm}}
	if t.Split.router, err = router.NewSplit(rule, shards); err != nil {
		return err
	}
	for part := range rule.Tables {
		t.Split.Holders.Add(part)
		t.Split.shards = append(t.Split.shards, part)
	}
	parts, numbered := rule.Tables, 1
	t.Split.layout = fmt.Sprint(rule.Algorithm, " ", parts)
	switch rule.Algorithm {
	case "month":
		t.Split.layout, parts = rule.From, MaxParts
	case "quotient":
		t.Split.layout += fmt.Sprint(" ", shards)
	}
	if rule.Numbering != "" {
		numbered = shards
	}
	t.physical.parts, t.physical.logical = map[string]int{}, []byte(t.Rule.Name)
	for n := range numbered * parts {
		name := rule.TableName(n/parts, shards, n%parts)
		t.physical.names = append(t.physical.names, name)
		t.physical.parts[name], t.physical.parts[strings.ToLower(name)] = n%parts, n%parts
	}
	return nil
}

// Parts returns how many physical tables the table has on each of its shards.
func (t *Table) Parts() int { return max(1, t.Rule.Split.Tables) }

// ByMonth reports whether the table gains a part each month.
func (t *Table) ByMonth() bool { return t.Rule.Split.Algorithm == "month" }

// HasPart reports whether a name, in any letter case, is that of one of a split table's physical tables.
func (t *Table) HasPart(name string) bool {
	_, found := t.physical.parts[strings.ToLower(name)]
	return found
}

// SplitAlike reports whether both tables have the same parts, and rows with equal keys of their splits are in the same.
func (t *Table) SplitAlike(other *Table) bool {
	return t.Split != nil && other.Split != nil && t.Split.ColocatedWith(other.Split) && t.Parts() == other.Parts()
}

// ListSplits fills in Splits.
func (d *Database) ListSplits() {
	for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
		if t := d.Tables[name]; t.Split != nil {
			d.Splits = append(d.Splits, t)
		}
	}
}

// SplitTableOf returns the split table that has a physical table of the given name, or nil.
func (d *Database) SplitTableOf(name string) *Table {
	for _, tables := range [...][]*Table{d.Splits, d.OtherSplits} {
		for _, t := range tables {
			if t.HasPart(name) {
				return t
			}
		}
	}
	return nil
}
