package plan

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/schema"
)

func (e *explanation) gather(g *Gather) error {
	if err := e.CheckSearches(&g.Route); err != nil {
		return err
	}
	e.keys(&g.Route)
	e.ShardsFor(&g.Route)
	for i := range g.Fragments {
		if err := e.fragment(g, i); err != nil {
			return err
		}
	}
	step := "gather: answer from the copies"
	if g.Change != nil || g.Into != nil {
		step = "gather: find the changes on the copies, then write atomically"
	}
	e.addRow(step, "any", e.Query(g.Final, 0))
	return nil
}

func (e *explanation) fragment(g *Gather, index int) (err error) {
	f := &g.Fragments[index]
	var shards []string
	for _, shard := range e.ShardsOf(f) {
		shards = append(shards, f.Database.Shards[shard])
	}
	kind, sites := g.Title(index, func(link *Link) bool { return link.Positions != nil && !f.FindsFewRows() }), e.SitesOf(g, f)
	if SharesShard(sites) || slices.ContainsFunc(sites, func(site schema.Site) bool { return site.Part != sites[0].Part }) {
		kind += fmt.Sprintf(", from %d physical tables such as this", len(sites))
	}
	if e.RowLimit, err = e.firstLimit(g, index); err != nil {
		return err
	}
	if f.CanBeConfined() && !f.FindsFewRows() && len(shards) > 1 {
		kind += ", which may spare some of these shards"
	}
	e.Restriction = SQL("%s", describeKeys(f))
	e.addRow(kind, strings.Join(shards, ", "), e.QueryAt(f.SQL, sites[0]))
	return nil
}

// firstLimit returns about how many rows a fragment first asks each site for.
func (b *Binding) firstLimit(g *Gather, index int) (uint64, error) {
	if g.Page == nil || g.Page.Fragment != index {
		return b.RowsOf(&g.Fragments[index])
	}
	offset, count, err := b.Window(g.Page.Limit)
	return max(offset+count, offset+count+1), err
}

// Title returns a fragment's name, with the ways in which it spares rows. hasKeys says which of its links restrict it.
func (g *Gather) Title(index int, hasKeys func(*Link) bool) string {
	f := &g.Fragments[index]
	var copies, partners []string
	for _, c := range f.Copies {
		copies = append(copies, c.Name)
	}
	for link := range f.Links {
		if number := fmt.Sprint(link.To.Fragment + 1); hasKeys(link) && !slices.Contains(partners, number) {
			partners = append(partners, number)
		}
	}
	parts := append([]string{fmt.Sprintf("gather: fragment %d into %s", index+1, strings.Join(copies, ", "))}, f.Notes...)
	if g.Page != nil && g.Page.Fragment == index {
		parts = append(parts, "a page in growing batches")
	}
	if partners != nil {
		parts = append(parts, "by the keys of fragment "+strings.Join(partners, " or "))
	}
	return strings.Join(parts, ", ")
}

// describeKeys stands in for a fragment's Restriction.
func describeKeys(f *Fragment) string {
	var conditions []string
	for link := range f.Links {
		those := fmt.Sprintf("those of fragment %d, if it is read first", link.To.Fragment+1)
		switch {
		case link.IsBeside:
			those = fmt.Sprintf("those of fragment %d, which the shard can find itself", link.To.Fragment+1)
		case link.Positions == nil || f.FindsFewRows():
			continue
		case link.Way.Index != nil:
			those += ", that the lookup of " + link.Way.String() + " leads here"
		}
		conditions = append(conditions, link.Own.SQL+" IN (<"+those+">)")
	}
	if conditions == nil {
		return "TRUE"
	}
	return strings.Join(conditions, " AND ")
}
