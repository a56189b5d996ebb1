package plan

import (
	"fmt"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Explain asks a server how it would run a statement: by EXPLAIN, or by MariaDB's ANALYZE.
type Explain struct {
	action
	Head      sqltext.Span // what the server is to get before the statement
	Statement sqltext.Span
	Database  string // the statement's default one, if that is not the session's
	Runs      bool   // the server runs the statement to measure it
}

// A Sample is the one query of a statement that a server is asked to explain.
type Sample struct {
	Access
	Database *schema.Database
	Sites    []schema.Site // at most one. Without any, Plan.Direct is for any shard, and Query is not set.
	Query    wire.Query    // valid until the Binding makes another
	Role     string        // what it is to the statement, or "" if it is all of that
}

// Note says that a server has explained only the sample. shard is the name of that server's.
func (s *Sample) Note(shard string) string {
	return fmt.Sprintf("This is only the plan on shard %s for %s. EXPLAIN ROUTE shows all the steps", shard, s.Role)
}

// ErrAnalyzedWrite refuses to measure a write.
var ErrAnalyzedWrite = wire.Refuse("ANALYZE of a write", "measuring it could change rows", "leave out ANALYZE, or analyze a SELECT of those rows")

var errListingExplained = wire.Refuse("EXPLAIN of a query of information_schema", "a server's plan would describe its other databases too",
	"use EXPLAIN ROUTE")

// Sample picks the query that stands for the bound read or write. It walks the tree as Explain does.
func (b *Binding) Sample(tree Node, repeatable bool) (Sample, error) {
	s := sampler{b, repeatable}
	return s.node(tree, nil)
}

type sampler struct {
	*Binding
	repeatable bool
}

// ofWrite keeps a write's sample off the replicas, which would refuse it.
var ofWrite = Access{Locks: true}

func (s sampler) node(n Node, sites []schema.Site) (Sample, error) {
	switch n := n.(type) {
	case *Choose:
		sites = s.Sites(&n.Route)
		return s.node(s.Child(n, sites), sites)
	case *Locate:
		return s.node(n.Several, sites)
	case *Direct:
		return s.atFirst(sites, s.Plan.Direct, n.Access, ""), nil
	case *Merge:
		return s.merge(n, sites)
	case *Gather:
		return s.gather(n)
	case *Mutate:
		return s.mutate(n, sites)
	case *Replan:
		return Sample{}, &GatherNeeded{n.Why}
	}
	return Sample{}, fmt.Errorf("no sample for %T", n)
}

func (s sampler) atFirst(sites []schema.Site, sql Template, access Access, role string) Sample {
	sample := Sample{Access: access, Database: s.Plan.Database, Role: role}
	if len(sites) > 0 {
		sample.Sites, sample.Query = []schema.Site{sites[0]}, s.QueryAt(sql, sites[0])
	}
	return sample
}

func (s sampler) merge(m *Merge, sites []schema.Site) (Sample, error) {
	choice, err := s.StrategyFor(m, sites, s.repeatable)
	if choice.Strategy == TwoPhase {
		s.Bounds, s.RowOffset = "TRUE", choice.Offset/uint64(len(sites))
		return s.atFirst(sites, m.Paging.Probe, m.Access, fmt.Sprintf("one of the %d queries that look for the start of the page", len(sites))), err
	}
	s.RowLimit = choice.RowsPerShard(m)
	return s.atFirst(choice.Sites, m.Part, m.Access, fmt.Sprintf("one of the %d queries whose rows are merged", len(sites))), err
}

func (s sampler) mutate(m *Mutate, sites []schema.Site) (Sample, error) {
	switch input := m.Input.(type) {
	case *Write:
		return s.write(input, sites)
	case *Insert:
		return s.insert(input)
	case *Gather:
		return s.gather(input)
	}
	return Sample{}, fmt.Errorf("no sample for %T", m.Input)
}

func (s sampler) write(write *Write, sites []schema.Site) (Sample, error) {
	_, err := s.Stays(write.NewKeys, sites)
	switch {
	case write.Global != nil:
		return s.globalWrite(), err
	case len(sites) <= 1 && !s.MeetsStrays:
		return s.atFirst(sites, s.Plan.Direct, ofWrite, ""), err
	}
	return s.atFirst(sites, write.Part, ofWrite, partOfWrite(len(sites))), err
}

func (s sampler) globalWrite() Sample {
	role := fmt.Sprintf("one of the %d copies that are written", len(s.Plan.Database.Shards))
	return s.atFirst([]schema.Site{{Shard: schema.Home}}, s.Plan.Direct, ofWrite, role)
}

func partOfWrite(parts int) string { return fmt.Sprintf("one of the %d parts of the write", parts) }

// insert takes no ids, and has no server compute a key.
func (s sampler) insert(insert *Insert) (Sample, error) {
	var batch Batch
	if err := batch.Survey(s.Binding, insert, nil); err != nil {
		return Sample{}, err
	}
	switch {
	case insert.Table.Rule.Global:
		return s.globalWrite(), nil
	case insert.Table.Whole():
		return s.atFirst(insert.Table.Sites(), s.Plan.Direct, ofWrite, ""), nil
	case !batch.canPlaceRows():
		return s.atFirst(insert.Table.Sites(), s.Plan.Direct, ofWrite, "a write whose rows are placed when it runs"), nil
	}
	if err := batch.Divide(1, 1); err != nil {
		return Sample{}, err
	}
	sample := s.atFirst(batch.Sites(), s.Plan.Direct, ofWrite, "")
	if len(batch.Parts) > 1 {
		sample.Query, sample.Role = batch.Parts[0].Query, partOfWrite(len(batch.Parts))
	}
	return sample, nil
}

// canPlaceRows reports whether a Survey has found the keys of all rows, with no help from a server.
func (t *Batch) canPlaceRows() bool {
	table := t.insert.Table
	hasNewKeys := t.NewIDs > 0 && table.IsKey(table.Definition.AutoIncrement())
	return t.Questions == nil && table.Lineage == nil && !hasNewKeys
}

func (s sampler) gather(g *Gather) (Sample, error) {
	isOfTables := func(f Fragment) bool { return !f.Listing }
	switch {
	case slices.ContainsFunc(g.Fragments, isOfTables):
		return s.fragment(g)
	case len(g.Fragments) > 0 || !g.Judge:
		return Sample{}, errListingExplained
	}
	var sites []schema.Site // of a write that reads no table, and is gathered for its values
	if pinned := s.Plan.Pinned(); pinned.Len() > 0 {
		sites = []schema.Site{{Shard: pinned.First()}}
	}
	return s.atFirst(sites, s.Plan.Direct, Access{Locks: g.Into != nil}, "a statement whose values are gathered first"), nil
}

// fragment picks the one that is likely to be read first, and so without the keys of another.
func (s sampler) fragment(g *Gather) (sample Sample, err error) {
	first := -1
	for i, f := range g.Fragments {
		if !f.Listing && (first < 0 || g.promise(i) > g.promise(first)) {
			first = i
		}
	}
	f := &g.Fragments[first]
	s.ShardsFor(&g.Route)
	s.Restriction = SQL("TRUE")
	s.RowLimit, err = s.firstLimit(g, first)
	role := fmt.Sprintf("fragment %d of a gather", first+1)
	sample = s.atFirst(s.SitesOf(g, f), f.SQL, Access{Shares: g.Locks}, role)
	sample.Database = f.Database
	return sample, err
}

// promise is the greater the fewer rows a fragment is likely to have.
func (g *Gather) promise(index int) (best Narrowing) {
	if g.Page != nil && g.Page.Fragment == index {
		best = ByShardKey
	}
	for _, m := range g.Fragments[index].Mentions {
		best = max(best, m.Narrowing)
	}
	return best
}
