package write

import (
	"maps"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/enforce"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A keptWrite is a Write of one table whose constraints the proxy keeps. It locks and reads its rows first.
// The shards then get the client's own statement, confined to those by their primary key.
type keptWrite struct {
	*job.Job
	*plan.Write
	enforcer *enforce.Enforcer
	rows     []*enforce.Row
	late     raises
}

var errNeedsCopies = plan.NeedsGather("this UPDATE or DELETE", "the proxy must follow its rows, to keep their constraints over all shards",
	"find the rows by their primary key, and leave that as it is")

func keptInPlace(j *job.Job, w *plan.Write, sites []schema.Site, late raises) error {
	if !j.Session.Settings.IsOff("sql_safe_updates") { // which the primary keys would satisfy
		return errNeedsCopies
	}
	return keep(j, j.Plan.Database, w.Duties, func(e *enforce.Enforcer) error {
		k := &keptWrite{Job: j, Write: w, enforcer: e, late: late}
		return k.run(sites)
	})
}

func (k *keptWrite) run(sites []schema.Site) error {
	t := k.Followed.Table
	if len(sites) == 0 {
		sites = t.Sites()[:1]
	}
	sites = slices.Clone(sites)
	if err := k.lockRows(sites); err != nil {
		return err
	}
	if k.rows == nil { // for the server's own reply
		return k.send(map[schema.Site]string{k.SiteFor(t, sites[0]): "FALSE"})
	}
	c := keptChange{job: k.Job, enforcer: k.enforcer, table: t, rows: k.rows, deletes: k.Followed.Deletes, apply: k.apply}
	if !k.Followed.IsOrdered {
		slices.SortStableFunc(k.rows, enforce.ByPrimaryKey(t))
	} else if k.rows[0].Site != k.rows[len(k.rows)-1].Site {
		c.unordered = errNeedsCopies
	}
	if k.Followed.Ignores {
		c.skip = k.skip
	}
	return c.run()
}

func (k *keptWrite) lockRows(sites []schema.Site) error {
	conns, err := k.Shards.Search(k.Plan.Database, sites, xa.Lock, xa.OrderFor(k.OneRow))
	if err != nil {
		return err
	}
	found := make([]backend.Result, len(sites))
	err = k.Shards.FanOut(conns, xa.OrderFor(k.OneRow), func(i int) (err error) {
		found[i], err = conns[i].Fetch(k.OwnQuery(func() wire.Query { return k.QueryAt(k.Followed.Find, sites[i]) }))
		if err == nil && conns[i].End.Warnings > 0 { // which a write may take for errors
			return errNeedsCopies
		}
		return err
	})
	if err = k.Shards.Leave(err); err != nil {
		return err
	}
	for i, result := range found {
		for _, cells := range result.Rows {
			k.rows = append(k.rows, &enforce.Row{Site: k.SiteFor(k.Followed.Table, sites[i]), Parts: k.Followed.Parts, Cells: cells})
		}
	}
	return k.enforcer.Hold(k.rows)
}

func (k *keptWrite) apply(from, to int) ([]enforce.Change, error) {
	t, rows := k.Followed.Table, k.rows[from:to]
	primary, keys, bounds := t.Definition.PrimaryParts(), map[schema.Site][][]wire.Value{}, map[schema.Site]string{}
	s := enforce.Search{Table: t, Parts: k.Followed.Parts, Use: xa.Lock}
	for _, row := range rows {
		keys[row.Site], s.Queries = append(keys[row.Site], row.Get(primary)), append(s.Queries, row.Query(t))
	}
	for site := range keys {
		bounds[site] = primary.Among(keys[site])
	}
	affected := k.AffectedRows
	if err := k.send(bounds); err != nil {
		return nil, err
	}
	if k.Followed.Deletes {
		return deletions(rows, k.AffectedRows-affected)
	}
	found, err := k.enforcer.Find(s)
	if err != nil {
		return nil, err
	} else if slices.Contains(firstRows(found), nil) {
		return nil, errNeedsCopies
	}
	return changesOf(rows, firstRows(found)), nil
}

// deletions returns the changes of a DELETE of some rows. A cascade may have taken one before its turn.
func deletions(rows []*enforce.Row, deleted uint64) ([]enforce.Change, error) {
	switch deleted {
	case 0:
		return nil, nil
	case uint64(len(rows)):
		return changesOf(rows, nil), nil
	}
	return nil, errTrouble
}

func (k *keptWrite) send(bounds map[schema.Site]string) error {
	sites := slices.SortedFunc(maps.Keys(bounds), schema.Site.Compare)
	stays, err := k.Stays(k.NewKeys, sites)
	if err != nil && k.rows != nil {
		return err
	}
	parts := &filteredParts{job: k.Job, write: k.Write, sites: sites, stays: stays, replies: make([]reply, len(sites)), bounds: bounds}
	parts.total = parseInfo(k.Info) // of the stretches so far
	m := mutation{job: k.Job, database: k.Plan.Database, sites: sites, parts: parts, order: xa.Once, isPiece: true}
	m.add(k.late.duties(k.Job)...)
	m.add(assignedIDDuties(k.Job, k.NewIDs)...)
	return m.run()
}

func (k *keptWrite) skip() {
	if k.Followed.Deletes {
		return
	}
	total := parseInfo(k.Info)
	total.add(tally{1, 0})
	total.report(k.Job)
	if k.Session.FoundRows {
		k.AffectedRows++
	}
}
