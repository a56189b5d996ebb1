package conf

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

const maxRingPoints = 1 << 21

func (r *reader) table(name, node *yaml.Node, d *Database) Table {
	t := Table{Name: r.sqlName(name, "table")}
	s := r.section(node, fmt.Sprintf("table %q", t.Name),
		"key", "algorithm", "parent", "lookups", "ids", "virtual_nodes", "ranges", "split", "global", "shard", "unique", "foreign_keys")
	s.node = name
	t.Global = s.flag("global", false)
	t.LocalUnique = s.choice("unique", "", "local") != ""
	t.TimeIDs = s.choice("ids", "", "time") != ""
	t.UnenforcedForeignKeys = s.choice("foreign_keys", "", "unenforced") != ""

	sharded := s.has("key") || s.has("algorithm") || s.has("parent")
	unsharded := t.Global || s.has("shard")
	switch {
	case sharded && unsharded, t.Global && s.has("shard"):
		r.fail(name, `%s must have only one of "key" with "algorithm" or "parent", "global: true" and "shard"`, s.what)
	case s.has("parent"):
		s.require("key")
		s.forbid("a table without a parent", "algorithm", "virtual_nodes", "ranges", "split")
		t.Key, t.Parent, t.Lookups = s.text("key", ""), s.text("parent", ""), s.lookups()
	case sharded:
		s.sharding(&t, d)
		t.Lookups = s.lookups()
	case len(s.values) == 0 && !s.broken:
		r.fail(name, `%s needs "key" with "algorithm", "global: true" or "shard"`, s.what)
	default:
		t.Shard = s.shardReference(d)
		s.forbid("a table with a key", "virtual_nodes", "ranges", "split", "unique", "lookups", "ids")
	}
	return t
}

// lookups reads a list whose items are columns, or lists of columns.
func (s section) lookups() (all [][]string) {
	const mostColumns = 16 // as in a server's keys
	for _, item := range s.list("lookups") {
		nodes := []*yaml.Node{item}
		if item.Kind == yaml.SequenceNode {
			nodes = item.Content
		}
		var columns []string
		for _, node := range nodes {
			name, ok := s.scalar(s.resolve(node), "lookups")
			name = strings.ToLower(strings.TrimSpace(name))
			if ok && name != "" && !slices.Contains(columns, name) {
				columns = append(columns, name)
			}
		}
		if len(columns) == 0 || len(columns) < len(nodes) || len(columns) > mostColumns {
			s.fail(item, `each item of "lookups" must be a column, or a list of up to %d different columns, as in [email, [region, number]]`, mostColumns)
		}
		all = append(all, columns)
	}
	return all
}

// checkParents checks that the parents of each table lead to one that has an algorithm. names has the node of each table's name.
func (r *reader) checkParents(d *Database, names []*yaml.Node) {
	for i, child := range d.Tables {
		for t, steps := &d.Tables[i], 0; t != nil && t.Parent != ""; t, steps = d.Table(t.Parent), steps+1 {
			if parent := d.Table(t.Parent); steps == 0 && (parent == nil || parent.Key == "") {
				r.fail(names[i], `the parent of table %q is %q, which needs a rule with "key"`, child.Name, t.Parent)
			} else if steps == len(d.Tables) {
				r.fail(names[i], `the parents of table %q go round in a circle; give one of them an "algorithm" instead`, child.Name)
				break
			}
		}
	}
}

func (s section) sharding(t *Table, d *Database) {
	s.require("key", "algorithm")
	t.Key = s.text("key", "")
	t.Algorithm = s.choice("algorithm", "", "mod", "range", "hash")
	if s.has("split") {
		t.Split = s.split(t)
	}
	switch t.Algorithm {
	case "mod":
		s.forbid("the hash algorithm", "virtual_nodes")
		s.forbid("the range algorithm", "ranges")
	case "range":
		s.forbid("the hash algorithm", "virtual_nodes")
		s.require("ranges")
		s.requireItems("ranges")
		t.Ranges = s.ranges(d)
	case "hash":
		s.forbid("the range algorithm", "ranges")
		t.VirtualNodes = s.number("virtual_nodes", 1024, 1, 1<<16)
		points := 0
		for _, shard := range d.Shards {
			points += shard.Weight * t.VirtualNodes
		}
		if points > maxRingPoints {
			s.fail(s.node, "the ring of %s would have %d points, and the limit is %d; lower virtual_nodes or the weights", s.what, points, maxRingPoints)
		}
	}
}

func (s section) shardReference(d *Database) string {
	name := s.text("shard", "")
	defined := d.shardNamed(name)
	if name != "" && defined == "" {
		s.fail(s.values["shard"], "database %q has no shard %q", d.Name, name)
	}
	return defined
}

func (s section) ranges(d *Database) []Range {
	var ranges []Range
	var previous bound
	items := s.list("ranges")
	for i, item := range items {
		entry := s.section(item, "a range", "below", "shard")
		entry.require("shard")
		if i < len(items)-1 && !entry.has("below") && !entry.broken {
			s.fail(item, `only the last range may be without "below"`)
		}
		text := entry.text("below", "")
		below, ok := parseBound(text)
		switch at := entry.values["below"]; {
		case text == "":
		case !ok:
			s.fail(at, `"below" is %q; it must be a whole number in plain digits, or a date such as 2024-01-31 or "2024-01-31 12:00:00"`, text)
		case previous.order != nil && previous.isTime != below.isTime:
			s.fail(at, "the ranges of %s mix numbers and dates", s.what)
		case previous.order != nil && below.order.Cmp(previous.order) <= 0:
			s.fail(at, "the ranges of %s must rise, but %s follows %s", s.what, below.text, previous.text)
		default:
			previous = below
		}
		ranges = append(ranges, Range{below.text, entry.shardReference(d)})
	}
	return ranges
}

type bound struct {
	text   string // in its one canonical spelling
	isTime bool
	order  *big.Int
}

func parseBound(text string) (bound, bool) {
	if n, ok := new(big.Int).SetString(text, 10); ok {
		return bound{n.String(), false, n}, n.IsInt64() || n.IsUint64()
	}
	text = strings.Replace(text, "T", " ", 1)
	for _, layout := range []string{"2006-1-2", "2006-1-2 15:04", "2006-1-2 15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil && t.Year() > 0 && t.Nanosecond()%1000 == 0 {
			return bound{t.Format("2006-01-02 15:04:05.999999"), true, big.NewInt(t.UnixMicro())}, true
		}
	}
	return bound{}, false
}
