package write

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const (
	probePatience      = 30 * time.Second
	manyIDs            = 64 // from which a range is cheaper to read than a list
	idsPerQuery        = 1000
	conditionsPerQuery = 20
	sitesPerQuery      = 64
	maxHalvings        = 32 // of a site's lists in one look, past which the session settles them all by one locking read
	longLookups        = 16 // that run at once, as each has its own list of ids
)

// suspects has, for each site, the ids that a row there has, or has in some open transaction. They are in rising order.
type suspects map[schema.Site][]schema.ID

func (s suspects) has(site schema.Site, id schema.ID) bool {
	_, found := slices.BinarySearch(s[site], id)
	return found
}

// sorted puts the ids in order, and returns s.
func (s suspects) sorted() suspects {
	for _, ids := range s {
		slices.Sort(ids)
	}
	return s
}

func (s suspects) sites() []schema.Site { return slices.SortedFunc(maps.Keys(s), schema.Site.Compare) }

// A probe looks for ids at the sites where their rows are not to be stored, at all of them at once. It runs on connections
// of its own, which never wait and keep no lock. In the session's transaction it would lock the gaps in which others insert.
type probe struct {
	job     *job.Job
	table   *schema.Table
	column  *schema.Column
	cluster *catalog.Cluster
	claims  []plan.Claim // by id

	// primaries stay the same during a look, so that the one whose rows have been read is the one that must still take writes.
	primaries []*backend.Backend

	free    map[schema.Site]idRange // around a site's own rows, in which it is known to have none of the other ids
	known   suspects                // which are not looked for again
	hasty   bool                    // it does not look for many ids before the write
	written bool

	generated bool // the ids are the statement's own, so no other has them pending

	mu       sync.Mutex // while the sites answer, for these
	found    suspects
	halvings map[schema.Site]int
}

// A lookup is the ids to look for at a site.
type lookup struct {
	site       schema.Site
	ids        []schema.ID
	isOwned    bool // the statement stores other ids there
	hasMetLock bool
}

func newProbe(j *job.Job, t *schema.Table, cluster *catalog.Cluster, claims []plan.Claim) *probe {
	byID := func(a, b plan.Claim) int { return cmp.Compare(a.ID, b.ID) }
	if !slices.IsSortedFunc(claims, byID) {
		claims = slices.SortedFunc(slices.Values(claims), byID)
	}
	p := &probe{job: j, table: t, column: t.Definition.AutoIncrement(), cluster: cluster, claims: claims}
	p.notePrimaries()
	return p
}

func (p *probe) notePrimaries() {
	p.primaries = slices.Grow(p.primaries[:0], len(p.cluster.Shards))
	for _, shard := range p.cluster.Shards {
		p.primaries = append(p.primaries, shard.Primary())
	}
}

// run returns the suspects that are not known already.
func (p *probe) run() (suspects, error) {
	if p.table.Definition.IDIndex == "" {
		return nil, wire.Refuse("giving a value for "+p.column.Name,
			"the proxy must look for it on the other shards, and no visible index starts with that column", "make such an index visible")
	}
	if err := p.awaitPending(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(p.job.Tx.Context(), probePatience)
	defer cancel()
	p.notePrimaries()
	p.found, p.halvings = suspects{}, map[schema.Site]int{}
	turns := make(chan struct{}, longLookups)
	errs := guard.Each(p.groups(), func(_ int, group []schema.Site) error {
		if len(p.claims) >= manyIDs {
			turns <- struct{}{}
			defer func() { <-turns }()
		}
		if err := p.lookUp(ctx, group); err != nil {
			return p.primaries[group[0].Shard].Unavailable(err)
		}
		return nil
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, cmp.Or(p.job.Tx.CheckTime(), err)
	}
	for site, ids := range p.found {
		slices.Sort(ids)
		p.found[site] = slices.Compact(ids)
	}
	return p.found, nil
}

// awaitPending waits for the statements that have been assigned one of the ids, and commit by themselves.
func (p *probe) awaitPending() error {
	if p.generated || p.table.Whole() {
		return nil
	}
	err := p.cluster.Sequence(p.table).AwaitPending(p.job.Tx, func(first, last uint64) bool {
		from := p.column.ID(schema.Constant{Magnitude: first})
		i, _ := slices.BinarySearchFunc(p.claims, from, func(claim plan.Claim, id schema.ID) int { return cmp.Compare(claim.ID, id) })
		return i < len(p.claims) && p.claims[i].ID <= p.column.ID(schema.Constant{Magnitude: last})
	})
	if err != nil {
		return cmp.Or(p.job.Tx.CheckTime(), err)
	}
	return nil
}

// groups returns the sites to ask. For a few ids, those of a server share a query.
func (p *probe) groups() (groups [][]schema.Site) {
	byPool, size := map[*sql.DB][]schema.Site{}, sitesPerQuery
	if len(p.claims) >= manyIDs {
		size = 1
	}
	for _, site := range p.table.Sites() {
		if p.table.NotStray(site, "") != "FALSE" {
			byPool[p.pool(site)] = append(byPool[p.pool(site)], site)
		}
	}
	for _, sites := range byPool {
		groups = slices.AppendSeq(groups, slices.Chunk(sites, size))
	}
	return groups
}

func (p *probe) lookupAt(site schema.Site) lookup {
	l := lookup{site: site}
	free, hasFree := p.free[site]
	for i := range p.claims {
		if claim := &p.claims[i]; claim.Site == site {
			l.isOwned = true
		} else if p.canHave(site, claim) && !p.known.has(site, claim.ID) && (!hasFree || !free.has(claim.ID)) {
			l.ids = append(l.ids, claim.ID)
		}
	}
	l.ids = slices.Compact(l.ids)
	return l
}

// canHave reports whether a row with a claim's id can be at a site. The id may decide the shard, or the part.
func (p *probe) canHave(site schema.Site, claim *plan.Claim) bool {
	switch t := p.table; {
	case claim.Site == nowhere:
		return true
	case t.Key == p.column:
		return site.Shard == claim.Site.Shard
	case t.Split != nil && t.Split.Key == p.column:
		return site.Part == claim.Site.Part
	}
	return true
}

// nowhere is the site of a claim that is looked for everywhere.
var nowhere = schema.Site{Shard: -1}

func (p *probe) lookUp(ctx context.Context, sites []schema.Site) error {
	var group []lookup
	for _, site := range sites {
		if l := p.lookupAt(site); l.ids != nil {
			group = append(group, l)
		}
	}
	if group == nil {
		return nil
	}
	l := group[0]
	switch free, hasFree := p.free[l.site]; {
	case len(l.ids) < manyIDs:
		return p.inLists(ctx, group)
	case p.hasty && !p.written:
		return nil
	case hasFree: // its own rows all lie between the two halves
		i, _ := slices.BinarySearch(l.ids, free.first)
		return cmp.Or(p.lookUpMany(ctx, lookup{site: l.site, ids: l.ids[:i]}), p.lookUpMany(ctx, lookup{site: l.site, ids: l.ids[i:]}))
	}
	return p.lookUpMany(ctx, l)
}

func (p *probe) lookUpMany(ctx context.Context, l lookup) error {
	if len(l.ids) >= manyIDs && (!p.written || !l.isOwned) { // or its own rows are in the range, locked
		switch done, err := p.inRange(ctx, l); {
		case err == nil && done && p.written:
			return p.ask(ctx, l.site, nil, nil)
		case err != nil || done:
			return err
		}
	}
	for ids := range slices.Chunk(l.ids, idsPerQuery) {
		if err := p.inLists(ctx, []lookup{{site: l.site, ids: ids}}); err != nil {
			return err
		}
	}
	return nil
}

// inRange reads all the ids between a lookup's first and last, unless they are too many or one is locked.
func (p *probe) inRange(ctx context.Context, l lookup) (done bool, err error) {
	count, most := 0, 2*len(p.claims)
	err = p.eachID(ctx, p.pool(l.site), p.inOrder(l.site, p.between(l.ids[0], l.ids[len(l.ids)-1]), most)+backend.WithoutWaiting, func(id schema.ID) {
		count++
		if _, wanted := slices.BinarySearch(l.ids, id); wanted {
			p.note(l.site, id)
		}
	})
	if isBusy(err) {
		return false, nil
	}
	return count < most, err
}

// inLists looks for exactly the given ids. A locked row fails the query without saying which it is, so that is then asked again in halves.
func (p *probe) inLists(ctx context.Context, group []lookup) error {
	selects := make([]string, len(group))
	for i, l := range group {
		selects[i] = fmt.Sprintf("(SELECT %d, %s%s%s)", i, sqltext.QuoteName(p.column.Name), p.fromList(l), backend.WithoutWaiting)
	}
	err := p.ask(ctx, group[0].site, selects, func(i int, id schema.ID) { p.note(group[i].site, id) })
	switch l, half := group[0], len(group)/2; {
	case !isBusy(err):
		return err
	case len(group) > 1:
		return cmp.Or(p.inLists(ctx, group[:half]), p.inLists(ctx, group[half:]))
	case len(l.ids) > 1 && !l.hasMetLock:
		l.hasMetLock = true
		return p.inLists(ctx, []lookup{l})
	case len(l.ids) == 1 || !p.mayHalve(l.site):
		p.note(l.site, l.ids...)
		return nil
	default:
		return p.amongLocked(ctx, l)
	}
}

// mayHalve sets no bound after a write that has had a thorough look before it. What is locked then may be the statement's own.
func (p *probe) mayHalve(site schema.Site) bool {
	if p.written && !p.hasty {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.halvings[site]++
	return p.halvings[site] <= maxHalvings
}

// amongLocked finds the rows that a plain read shows, and then those that are being deleted.
func (p *probe) amongLocked(ctx context.Context, l lookup) error {
	seen := map[schema.ID]bool{}
	err := p.eachID(ctx, p.pool(l.site), "SELECT "+sqltext.QuoteName(p.column.Name)+p.fromList(l), func(id schema.ID) { seen[id] = true })
	if isBusy(err) { // the table itself is locked, which the session must wait for
		p.note(l.site, l.ids...)
		return nil
	}
	p.note(l.site, slices.Collect(maps.Keys(seen))...)
	rest := slices.DeleteFunc(slices.Clone(l.ids), func(id schema.ID) bool { return seen[id] })
	for ids := range slices.Chunk(rest, max(1, (len(rest)+1)/2)) {
		if err == nil {
			err = p.inLists(ctx, []lookup{{site: l.site, ids: ids, hasMetLock: true}})
		}
	}
	return err
}

func (p *probe) note(site schema.Site, ids ...schema.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(ids) > 0 { // an entry alone would count as a suspect
		p.found[site] = append(p.found[site], ids...)
	}
}
