package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// A split is the part of a location that says in which physical table of a shard a row is. See conf.Split.
type split struct {
	Table     string `json:"table"` // the logical name as the file spells it, which no server has
	Algorithm string `json:"algorithm"`
	Key       string `json:"key"`
	Name      string `json:"name"`
	Tables    int    `json:"tables,omitempty"`
	Numbering string `json:"numbering,omitempty"`
	First     int    `json:"first,omitempty"`
	From      string `json:"from,omitempty"`
}

func splitOf(t conf.Table) split {
	if s := t.Split; s.Algorithm != "" {
		return split{t.Name, s.Algorithm, strings.ToLower(s.Key), s.Name, s.Tables, s.Numbering, s.First, s.From}
	}
	return split{}
}

func (p placement) splitRule() conf.Split {
	s := p.Split
	return conf.Split{
		Algorithm: s.Algorithm, Key: s.Key, Name: s.Name, Tables: s.Tables + p.Months, Numbering: s.Numbering, First: s.First, From: s.From, Ahead: p.Ahead,
	}
}

func (s split) String() string {
	text := fmt.Sprintf("split by %s of %s into %s", s.Algorithm, s.Key, s.Name)
	if s.From != "" {
		return text + " from " + s.From
	}
	return text + fmt.Sprintf(", %d tables numbered %s from %d", s.Tables, cmp.Or(s.Numbering, "per_shard"), s.First)
}

// keyKinds returns what the record keeps of the types of a sharded table's keys.
func keyKinds(t *schema.Table) schema.KeyKind {
	if t.Split == nil || t.Split.Key == nil {
		return t.Key.KeyKind()
	}
	return t.Key.KeyKind() + " " + t.Split.Key.KeyKind()
}

// splitDefinition lets the first part on a shard stand for all.
func (c *contents) splitDefinition(t *schema.Table, shard int) *schema.Definition {
	first := c.tables[c.model][strings.ToLower(t.NameAt(schema.Site{Shard: shard}))]
	if first == nil {
		return nil
	}
	var shapes [][]string
	for _, site := range t.Sites() {
		for _, shape := range c.columns[strings.ToLower(t.NameAt(site))] {
			if !slices.ContainsFunc(shapes, func(known []string) bool { return slices.Equal(known, shape) }) {
				shapes = append(shapes, shape)
			}
		}
	}
	d := *first.Narrow(shapes, t.Rule.Key)
	d.Name = t.Rule.Name
	return &d
}

// hideParts takes the physical tables of split ones out of a database, and their names out of its foreign keys.
func (tp *tablePlanner) hideParts(d *schema.Database) error {
	d.ListSplits()
	if tp.next.Move != nil {
		for name, p := range tp.next.Move.Other.Tables {
			if p.Split == (split{}) {
				continue
			}
			t, err := tp.placed(name, p, d)
			if err != nil {
				return fmt.Errorf("table %s: %w", name, err)
			}
			d.OtherSplits = append(d.OtherSplits, t)
		}
	}
	for _, t := range d.Tables {
		if d.SplitTableOf(t.Name()) == nil || t.Split != nil {
			*t = *t.With(d.LogicalDefinition(t.Definition))
		}
	}
	maps.DeleteFunc(d.Tables, func(name string, _ *schema.Table) bool { return d.SplitTableOf(name) != nil })
	return nil
}

// checkSplit checks a change of rule from or to a split. t has the wanted one.
func (tp *tablePlanner) checkSplit(ctx context.Context, name string, t *schema.Table, recorded, wanted placement) (refusal, err error) {
	old, err := tp.table(name, recorded)
	if err != nil {
		return nil, err
	}
	if !recorded.isHome() {
		for _, site := range old.Sites() {
			refusal, err = tp.checkEmptyPart(ctx, old, t, site)
			if refusal != nil {
				return fmt.Errorf("%w: it was placed as %q, and the file says %q; restore the rule, or move it with RESHARD",
					refusal, recorded.location, wanted.location), nil
			} else if err != nil {
				return nil, err
			}
		}
	}
	refusal, err = tp.rows.checkRows(ctx, name, t, tp.up())
	if refusal != nil || err != nil || t.Split == nil {
		return refusal, err
	}
	return tp.rows.checkLookalikes(ctx, t)
}

func (tp *tablePlanner) checkEmptyPart(ctx context.Context, old, next *schema.Table, site schema.Site) (refusal, err error) {
	shard, name := tp.shards[tp.database.Shards[site.Shard]], strings.ToLower(old.NameAt(site))
	if !slices.Contains(tp.up(), shard) {
		return nil, nil
	}
	if found, err := tp.rows.hasRows(ctx, shard, name, "TRUE"); found {
		return errors.New("the file would strand its rows"), nil
	} else if err != nil {
		return nil, err
	}
	if tp.rows.names[shard][name] != "" && (old.Parts() != next.Parts() || name != strings.ToLower(next.NameAt(site))) {
		return errors.New("it exists, and the file gives it other physical tables"), nil
	}
	return nil, nil
}

var placeholders = regexp.MustCompile(`\\\{\w+\\\}`)

// checkLookalikes finds rows in unlisted tables that are named like a split table or its parts, and which its rule would leave out.
func (rc *rowChecker) checkLookalikes(ctx context.Context, t *schema.Table) (refusal, err error) {
	pattern := regexp.MustCompile("^" + placeholders.ReplaceAllString(regexp.QuoteMeta(strings.ToLower(t.Rule.Split.Name)), `\d+`) + "$")
	for _, shard := range rc.up() {
		all, err := rc.tableNames(ctx, shard)
		if err != nil {
			return nil, err
		}
		others := maps.Clone(all)
		for part := range t.Parts() {
			delete(others, strings.ToLower(t.NameAt(schema.Site{Shard: rc.next.index(shard.Name), Part: part})))
		}
		for _, name := range slices.Sorted(maps.Keys(others)) {
			if name != strings.ToLower(t.Name()) && (rc.isInFile(name) || !pattern.MatchString(name)) {
				continue
			}
			if found, err := rc.hasRows(ctx, shard, name, "TRUE"); found {
				return fmt.Errorf("its split would strand the rows of %s on shard %s, which is none of its physical tables; "+
					"correct the rule, or move them with RESHARD",
					others[name], shard.Name), nil
			} else if err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

// lackingParts returns a note on the physical tables that a shard lacks of the split tables that exist.
func (tp *tablePlanner) lackingParts(shard *backend.Shard, names map[string]string) (notes []string) {
	for _, t := range tp.database.Splits {
		var lacking []string
		for part := 0; t.Definition != nil && names != nil && part < t.Parts(); part++ {
			if name := t.NameAt(schema.Site{Shard: tp.next.index(shard.Name), Part: part}); names[strings.ToLower(name)] == "" {
				lacking = append(lacking, name)
			}
		}
		if lacking != nil {
			notes = append(notes, fmt.Sprintf("%s lacks %s of the split table %s; CREATE TABLE IF NOT EXISTS through the proxy makes what is missing",
				shard, strings.Join(lacking, ", "), t.Name()))
		}
	}
	return notes
}
