package conf

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

const (
	maxSplit    = 1024
	monthLayout = "2006-01"
)

// Split keeps a table as several physical tables on each shard. The zero value keeps it as one.
type Split struct {
	Algorithm string // "hash", "mod", "quotient" or "month"
	Key       string
	Name      string // a pattern, with {n} or with {yyyy} and {mm}
	Tables    int    // on each shard; by month, the cluster counts them and the file says 0

	Numbering string // "consecutive" or "interleaved" across the shards; empty if all have the same numbers
	First     int    // the lowest number

	From  string // the first month, as YYYY-MM
	Ahead int    // how many months after the present one have their tables
}

var (
	numberMark = regexp.MustCompile(`\{n{1,7}\}`)
	anyMark    = regexp.MustCompile(`\{[^{}]*\}`)
)

// TableName returns the name of a physical table. Shards, of which there are so many, and their tables count from 0.
func (s Split) TableName(shard, shards, table int) string {
	if s.Algorithm == "month" {
		from, _ := time.Parse(monthLayout, s.From) // Load has checked it
		month := from.AddDate(0, table, 0)
		return strings.NewReplacer("{yyyy}", month.Format("2006"), "{mm}", month.Format("01")).Replace(s.Name)
	}
	switch s.Numbering {
	case "consecutive":
		table += shard * s.Tables
	case "interleaved":
		table = table*shards + shard
	}
	return numberMark.ReplaceAllStringFunc(s.Name, func(mark string) string { return fmt.Sprintf("%0*d", len(mark)-len("{}"), s.First+table) })
}

// split reads a number of tables, or a mapping.
func (s section) split(t *Table) Split {
	split := Split{Algorithm: "hash", Key: t.Key, Name: t.Name + "_{n}"}
	if node := s.values["split"]; node.Kind != yaml.ScalarNode {
		s = s.section(node, "the split of "+s.what, "tables", "key", "algorithm", "name", "numbering", "first", "from", "ahead")
		s.splitSettings(&split, t)
	} else {
		split.Tables = s.number("split", 0, 2, maxSplit)
	}
	return split
}

func (s section) splitSettings(split *Split, t *Table) {
	split.Key, split.Algorithm = s.text("key", t.Key), s.choice("algorithm", "hash", "hash", "mod", "quotient", "month")
	if split.Algorithm == "month" {
		s.months(split, t)
		return
	}
	s.require("tables")
	s.forbid("a split by month", "from", "ahead")
	split.Tables, split.First = s.number("tables", 0, 2, maxSplit), s.number("first", 0, 0, 1_000_000)
	split.Numbering = s.choice("numbering", "per_shard", "per_shard", "consecutive", "interleaved")
	if split.Numbering == "per_shard" {
		split.Numbering = ""
	} else if t.Algorithm != "mod" {
		s.fail(s.values["numbering"], "numbering across shards applies only to a table with the mod algorithm, whose shards have an order")
	}
	if split.Algorithm == "quotient" && t.Algorithm != "mod" {
		s.fail(s.values["algorithm"], "a split by quotient applies only to a table with the mod algorithm")
	}
	split.Name = s.text("name", split.Name)
	if s.has("name") && (len(anyMark.FindAllString(split.Name, 2)) != 1 || !numberMark.MatchString(split.Name)) {
		s.fail(s.values["name"], `"name" is %q; it must have {n} once, where the number goes, or {nn} for two digits, and be in quotes`, split.Name)
	}
}

func (s section) months(split *Split, t *Table) {
	s.require("from")
	s.forbid("a split into a number of tables", "tables", "numbering", "first")
	split.From, split.Ahead, split.Name = s.text("from", ""), s.number("ahead", 3, 1, 60), s.text("name", t.Name+"_{yyyy}{mm}")
	if from, err := time.Parse(monthLayout, split.From); s.has("from") && (err != nil || from.Year() < 1970) {
		s.fail(s.values["from"], `"from" is %q; it must be a month from 1970 on, such as 2026-01`, split.From)
	}
	if s.has("name") && (len(anyMark.FindAllString(split.Name, 3)) != 2 || !strings.Contains(split.Name, "{yyyy}") || !strings.Contains(split.Name, "{mm}")) {
		s.fail(s.values["name"], `"name" is %q; it must have {yyyy} and {mm} once each, and be in quotes`, split.Name)
	}
}

// checkPhysicalNames finds the physical tables that a server could not have, or that two rules claim. nodes are the tables' names.
func (r *reader) checkPhysicalNames(d *Database, nodes []*yaml.Node) {
	owners := map[string]string{}
	for _, t := range d.Tables {
		owners[strings.ToLower(t.Name)] = "the name of table " + strconv.Quote(t.Name)
	}
	for i, t := range d.Tables {
		shards := 1
		if t.Split.Numbering != "" {
			shards = len(d.Shards)
		}
		for n := 0; t.Split.Algorithm != "" && r.mistakes == nil && n < shards*cmp.Or(t.Split.Tables, maxSplit); n++ {
			name := t.Split.TableName(n%shards, shards, n/shards)
			if owner := owners[strings.ToLower(name)]; owner != "" {
				r.fail(nodes[i], `the physical table %s of table %q is also %s; give the split another "name"`, name, t.Name, owner)
			} else if len([]rune(name)) > 64 || strings.HasPrefix(strings.ToLower(name), "_shardgate_") {
				r.fail(nodes[i], `a physical table cannot be named %s, with over 64 characters or _shardgate_ at its start; give the split another "name"`,
					name)
			}
			owners[strings.ToLower(name)] = "one of table " + strconv.Quote(t.Name)
		}
	}
}
