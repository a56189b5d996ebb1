package catalog

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"shardgate/conf"
	"shardgate/internal/schema"
)

// A placement is one table's rule.
type placement struct {
	location
	KeyKind               schema.KeyKind `json:"key_kind,omitempty"` // empty until the table's rows have been checked
	LocalUnique           bool           `json:"local_unique,omitempty"`
	UnenforcedForeignKeys bool           `json:"unenforced_foreign_keys,omitempty"`
	Lookups               [][]string     `json:"lookups,omitempty"`
	TimeIDs               bool           `json:"time_ids,omitempty"`

	// Of a split by month: how many every shard has, and how many are to lie ahead.
	Months int `json:"months,omitempty"`
	Ahead  int `json:"ahead,omitempty"`
}

// A location is the part of a rule that says where rows are.
type location struct {
	Global       bool       `json:"global,omitempty"`
	Shard        string     `json:"shard,omitempty"`
	Key          string     `json:"key,omitempty"`
	Algorithm    string     `json:"algorithm,omitempty"`
	VirtualNodes int        `json:"virtual_nodes,omitempty"`
	Descent      descent    `json:"descent,omitzero"` // Key is then schema.RootColumn, and the rest is the root's
	Split        split      `json:"split,omitzero"`
	Ranges       []keyRange `json:"ranges,omitempty"`
	Over         []weighted `json:"over,omitempty"` // for mod in order, otherwise by name
}

type descent struct {
	Parent     string `json:"parent"`
	Key        string `json:"key"`
	ParentRoot string `json:"parent_root"`
	RootKey    string `json:"root_key"` // the table and column whose values the rows carry
}

type keyRange struct {
	Below string `json:"below,omitempty"`
	Shard string `json:"shard"`
}

type weighted struct {
	Name   string `json:"name"`
	Weight int    `json:"weight,omitempty"`
}

// rule returns the placement in the terms of a configuration.
func (p placement) rule(name string) (conf.Table, []conf.Shard) {
	rule := conf.Table{
		Name: cmp.Or(p.Split.Table, name), Global: p.Global, Shard: p.Shard, Key: p.Key, Algorithm: p.Algorithm, VirtualNodes: p.VirtualNodes,
		Split: p.splitRule(), LocalUnique: p.LocalUnique, UnenforcedForeignKeys: p.UnenforcedForeignKeys, Lookups: p.Lookups, TimeIDs: p.TimeIDs,
	}
	for _, r := range p.Ranges {
		rule.Ranges = append(rule.Ranges, conf.Range(r))
	}
	var over []conf.Shard
	for _, w := range p.Over {
		over = append(over, conf.Shard{Name: w.Name, Weight: w.Weight})
	}
	return rule, over
}

// placementOf puts a rule of the file in the record's terms, leaving out what moves no row.
func placementOf(t conf.Table, d *conf.Database, home string) placement {
	p := placement{
		location:    location{Global: t.Global, Key: strings.ToLower(t.Key), Algorithm: t.Algorithm, VirtualNodes: t.VirtualNodes, Split: splitOf(t)},
		LocalUnique: t.LocalUnique, UnenforcedForeignKeys: t.UnenforcedForeignKeys, Ahead: t.Split.Ahead, Lookups: t.Lookups, TimeIDs: t.TimeIDs,
	}
	if t.Parent != "" {
		parent := placementOf(*d.Table(t.Parent), d, home)
		rootKey := cmp.Or(parent.Descent.RootKey, strings.ToLower(t.Parent)+"."+parent.Key)
		p.location = parent.location
		p.Key, p.Split, p.Descent = schema.RootColumn, split{}, descent{strings.ToLower(t.Parent), strings.ToLower(t.Key), parent.Key, rootKey}
		return p
	}
	if t.Shard != home {
		p.Shard = t.Shard
	}
	for _, r := range t.Ranges {
		p.Ranges = append(p.Ranges, keyRange(r))
	}
	for _, shard := range d.Shards {
		switch hasRange := slices.ContainsFunc(t.Ranges, func(r conf.Range) bool { return r.Shard == shard.Name }); {
		case t.Algorithm == "hash":
			p.Over = append(p.Over, weighted{shard.Name, shard.Weight})
		case t.Algorithm == "mod" || t.Global || hasRange:
			p.Over = append(p.Over, weighted{Name: shard.Name})
		}
	}
	if t.Algorithm != "mod" {
		slices.SortFunc(p.Over, func(a, b weighted) int { return cmp.Compare(a.Name, b.Name) })
	}
	return p
}

// isHome reports whether the table is whole on the home shard, as one without a rule is.
func (l location) isHome() bool { return reflect.DeepEqual(l, location{}) }

// keeps reports whether every row stays where it is when next replaces l.
func (l location) keeps(next location) bool {
	if n := len(l.Ranges); n > 0 && len(next.Ranges) > n {
		next.Ranges, next.Over = next.Ranges[:n], l.Over
	}
	return reflect.DeepEqual(l, next)
}

func (l location) String() string {
	var names []string
	for _, w := range l.Over {
		names = append(names, w.Name)
		if w.Weight > 1 {
			names[len(names)-1] += fmt.Sprintf(" (weight %d)", w.Weight)
		}
	}
	over := strings.Join(names, ", ")
	switch {
	case l.Global:
		return "global on " + over
	case l.Algorithm == "":
		return "whole on " + cmp.Or(l.Shard, "the home shard")
	case l.Algorithm == "hash":
		over += fmt.Sprintf(" with %d virtual nodes", l.VirtualNodes)
	case l.Algorithm == "range":
		over = fmt.Sprint(l.Ranges)
	}
	if l.Split != (split{}) {
		over += ", " + l.Split.String()
	}
	if l.Descent != (descent{}) {
		return fmt.Sprintf("with %s by %s, %s of %s over %s", l.Descent.Parent, l.Descent.Key, l.Algorithm, l.Descent.RootKey, over)
	}
	return fmt.Sprintf("%s of %s over %s", l.Algorithm, l.Key, over)
}

// weight is 0 if no row is put on a shard.
func (l location) weight(shard, home string) int {
	if i := slices.IndexFunc(l.Over, func(w weighted) bool { return w.Name == shard }); i >= 0 {
		return max(1, l.Over[i].Weight)
	}
	if l.Over == nil && cmp.Or(l.Shard, home) == shard {
		return 1
	}
	return 0
}

// adds reports whether some row that base does not put in one of a shard's physical tables, l may.
func (l location) adds(base location, shard, home string) bool {
	rest, restOfBase := l, base
	rest.Over, restOfBase.Over = nil, nil
	switch {
	case l.keeps(base) || base.keeps(l) || l.weight(shard, home) == 0:
		return false
	case base.Algorithm == "":
		return base.weight(shard, home) == 0 || l.Split != split{}
	case l.Algorithm == "hash" && reflect.DeepEqual(rest, restOfBase): // a shard takes keys only by new points of its own, or where others' are gone
		return l.weight(shard, home) > base.weight(shard, home) ||
			slices.ContainsFunc(base.Over, func(w weighted) bool { return w.Name != shard && l.weight(w.Name, home) < w.Weight })
	}
	return true
}
