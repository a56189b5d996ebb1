// Package gather runs a statement on one server, the workbench, after copying the rows that it needs into temporary tables there.
//
// The proxy computes nothing. All fragments are read inside one Enter, so they share the statement's snapshots and
// see its transaction's writes. The workbench is in no transaction and is sent no statement that names a real table.
package gather

import (
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Run is a gather while it runs.
type Run struct {
	*job.Job
	*plan.Gather

	// Origins has, for the fragment of each target, where its rows came from.
	Origins map[int][]Origin
	Packed  bool // the rows that follow Start are in the binary protocol

	sites     [][]schema.Site // by fragment
	conns     map[*backend.Shard]*backend.Conn
	bench     *backend.Conn
	leave     func()          // gives up its place among those who gather
	deferred  *memory.Records // what the workbench is to be sent, while the run has none; see workbench.go
	created   []*plan.Copy
	keys      map[place]*keySet
	loaded    []bool
	numbers   map[*plan.Copy]int // of the next row, by a fragment's first copy
	described []wire.Column
	warnings  session.Diagnostics // of the fragments
	rows      int
	bytes     int
	covered   int // of the session's memory, for the INSERTs into the copies
}

// Origin is a row that has been copied.
type Origin struct {
	schema.Site
	Identity string // a condition that only it meets, in a session with ExactSettings
}

// Read answers a query.
func Read(j *job.Job, g *plan.Gather) error {
	return Do(j, g, func(r *Run) error {
		columns, err := r.Start()
		if err == nil && columns != nil {
			if err = r.WriteColumns(columns); err == nil {
				err = r.RelayRows(r.bench)
			}
		}
		if err != nil {
			return r.Absorb(r.bench, err)
		}
		return r.Finish()
	})
}

// Do fills the copies, and has work use them.
func Do(j *job.Job, g *plan.Gather, work func(*Run) error) error {
	j.Gathered, j.SourcesAreUnlocked = true, g.LocksOnlySources && j.Tx.GuardsCommittedReads()
	defer func() { j.SourcesAreUnlocked = false }()
	r := &Run{Job: j, Gather: g, Origins: map[int][]Origin{}, numbers: map[*plan.Copy]int{}, loaded: make([]bool, len(g.Fragments))}
	defer r.clearUp()
	if r.locks() || j.Tx.MayLockReads() {
		r.deferred = j.Memory.NewRecords(deferredInMemory)
	} else if err := r.admit(); err != nil {
		return err
	}
	if err := r.enter(); err != nil {
		return err
	}
	err := r.fill()
	if err == nil {
		err = r.blameLoading(work(r))
		if err != nil && r.Plan.Effects != nil { // it may have left some
			r.bench.Close()
		}
	}
	j.GatheredRows += r.rows
	return r.restoreNames(j.Tx.Leave(err))
}

func (r *Run) locks() bool { return r.Locks && !r.SourcesAreUnlocked }

func (r *Run) locksRowsOf(f *plan.Fragment) bool { return f.Locking && r.locks() }

func (r *Run) enter() error {
	r.ShardsFor(&r.Route)
	var all []*backend.Shard
	for i := range r.Fragments {
		f := &r.Fragments[i]
		r.sites = append(r.sites, r.SitesOf(r.Gather, f))
		for _, site := range r.sites[i] {
			all = append(all, r.Snapshot.Cluster(f.Database).Shards[site.Shard])
		}
	}
	queries, judge := len(all), r.judge()
	if !slices.Contains(all, judge) {
		all, queries = append(all, judge), queries+1
	}
	slices.SortFunc(all, func(a, b *backend.Shard) int { return a.Index - b.Index })
	all, use := slices.Compact(all), xa.Reread
	if r.locks() {
		use = xa.Share
	} else if r.Peeks {
		use = xa.Peek
	}
	r.FixClock()
	conns, err := r.Searching(xa.Search{Several: queries > len(all), IsGather: true}, func() ([]*backend.Conn, error) { return r.EnterShards(all, use) })
	r.conns = map[*backend.Shard]*backend.Conn{}
	for _, conn := range conns {
		r.conns[conn.Shard] = conn
	}
	return err
}

func (r *Run) judge() *backend.Shard {
	switch {
	case r.Judge && r.Route.Pinned.Len() > 0:
		return r.Cluster().Shards[r.Route.Pinned.First()]
	case len(r.sites) > 0:
		return r.Snapshot.Cluster(r.Fragments[0].Database).Shards[r.sites[0][0].Shard]
	}
	return r.Cluster().Shards[0]
}

func (r *Run) fill() error {
	if r.Judge {
		judge := r.conns[r.judge()]
		statement, err := judge.DescribeOnce(r.QueryOn(judge, r.Plan.Direct).SQL)
		if err != nil {
			return err
		}
		r.described = statement.Columns
	}
	if err := r.checkSafeUpdates(); err != nil {
		return err
	}
	if r.deferred == nil {
		if err := r.takeWorkbench(); err != nil {
			return err
		}
	}
	if err := r.loadAll(); err != nil {
		return err
	}
	if err := r.Tx.EndSearch(); err != nil {
		return err
	}
	if err := index.ConfirmWithin(r.Job); err != nil {
		return err
	}
	if r.Into != nil {
		if err := r.create(r.Into.Copy, ""); err != nil {
			return err
		}
	}
	if err := r.catchUp(); err != nil {
		return err
	}
	return r.bench.Adapt(r.need(r.finalSettings()))
}

func (r *Run) loadAll() error {
	r.wantKeys()
	u := r.newUnion()
	for range r.Fragments {
		next, load := r.cheapest(), r.load
		if u != nil && u.takes(next) {
			load = u.include
		}
		if err := load(next); err != nil {
			return err
		}
	}
	if u == nil {
		return nil
	}
	return u.load()
}
