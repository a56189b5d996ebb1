package job

import (
	"cmp"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/xa"
)

// Shards is how the engine and its operators reach the servers. Only ids and workbenches need more, from Tx.
// Package xa documents the methods that it shares with a Transaction.
type Shards interface {
	// Enter begins a step at some sites, which are in locking order, and returns a connection for each. With no sites, it
	// returns one for any shard. Sites of one shard get the same connection, on which their queries see one snapshot
	// and one NOW(), and their writes are atomic. Unless it fails, the step's outcome must pass through Leave.
	Enter(d *schema.Database, sites []schema.Site, use xa.Use) ([]*backend.Conn, error)
	// Search is Enter for the step in which a statement finds its rows by conditions. That may end in xa.ErrAgain, so its rows are
	// withheld from the sink until [Job.Deliver], if need be. OneRow says that a row in a reply is one that it has locked.
	Search(d *schema.Database, sites []schema.Site, use xa.Use, order xa.Order) ([]*backend.Conn, error)
	FanOut(conns []*backend.Conn, order xa.Order, work func(i int) error) error
	Unchanged(conn *backend.Conn)
	Unneeded(conn *backend.Conn)
	Leave(err error) error
	Together(steps func() error) error

	Repeatable() bool
	MayLockReads() bool
	KeepsGapLocks() bool
	WantsGather() bool
	// Locate returns the site of each row of a table that has one of some ids, committed or not. It locks nothing, and leaves out what it cannot find out at once.
	Locate(t *schema.Table, ids []schema.ID, among []schema.Site) []schema.Site
	// Padding returns the weight with which a collation fills up the shorter of two texts.
	Padding(collation string, on *backend.Shard) ([]byte, error)

	Start(now backend.Moment, s *sqltext.Statement)
	CheckTime() error
	ForbidRetry()
	Retry(err error) bool
	Restart()
	HasBranches() bool
	Rest()
}

// servers are the real Shards: those of the session's transaction, behind the gates and limits of the job.
type servers struct {
	*xa.Transaction
	job     *Job
	indexes []int
}

// Connect gives a new job its session's transaction.
func (j *Job) Connect(tx *xa.Transaction) {
	j.Tx, j.Shards, tx.Statement = tx, &servers{Transaction: tx, job: j}, j
}

func (s *servers) Enter(d *schema.Database, sites []schema.Site, use xa.Use) ([]*backend.Conn, error) {
	conns, err := s.enterSites(d, sites, use)
	if err == nil && use >= xa.Write {
		for i := 0; (s.job.Plan.Splits != nil || s.job.touched != nil) && i < len(sites); i++ {
			s.NotePart(conns[i], sites[i].Part)
		}
		if err := cmp.Or(s.job.BeginWrite(), s.job.checkTriggers()); err != nil {
			return nil, s.Leave(err)
		}
	}
	return conns, err
}

func (s *servers) Leave(err error) error {
	s.job.EndWrite()
	return s.Transaction.Leave(err)
}

// Together looks at the triggers again when the steps have their locks, since they may have waited for those too.
func (s *servers) Together(steps func() error) error {
	if err := s.job.checkTriggers(); err != nil {
		return err
	}
	return s.Transaction.Together(func() error {
		if err := steps(); err != nil {
			return err
		}
		return s.job.checkTriggers()
	})
}

func (s *servers) enterSites(d *schema.Database, sites []schema.Site, use xa.Use) ([]*backend.Conn, error) {
	s.indexes = s.indexes[:0]
	for _, site := range sites {
		s.indexes = append(s.indexes, site.Shard)
	}
	if !plan.SharesShard(sites) {
		return s.job.enterIn(d, s.indexes, use)
	}
	s.job.FixClock()
	switch use {
	case xa.Read, xa.Scan:
		use = xa.Reread
	case xa.Write:
		use = xa.Atomic
	}
	shards := slices.Compact(s.indexes)
	byShard, err := s.job.enterIn(d, shards, use)
	if err != nil {
		return nil, err
	}
	conns := make([]*backend.Conn, len(sites))
	for i, site := range sites {
		conns[i] = byShard[slices.Index(shards, site.Shard)]
	}
	return conns, nil
}

func (s *servers) Padding(collation string, on *backend.Shard) ([]byte, error) {
	return s.job.Cluster().Padding(s.Context(), collation, on)
}

// Enter returns a connection for each of the shards, or one for any shard if there are none.
// Unless it fails, the caller must pass its outcome through Tx.Leave.
func (j *Job) Enter(shards []int, use xa.Use) ([]*backend.Conn, error) {
	return j.enterIn(j.Plan.Database, shards, use)
}

func (j *Job) enterIn(d *schema.Database, shards []int, use xa.Use) ([]*backend.Conn, error) {
	if d.Unavailable != nil {
		return nil, d.Unavailable
	}
	all := j.Snapshot.Cluster(d).Shards
	j.ShardCount = max(j.ShardCount, 1)
	if len(shards) == 0 {
		return j.enterAny(all, use)
	}
	j.shards = j.shards[:0]
	for _, i := range shards {
		j.shards = append(j.shards, all[i])
	}
	return j.EnterShards(j.shards, use)
}

// EnterShards is Enter for shards of any databases.
func (j *Job) EnterShards(shards []*backend.Shard, use xa.Use) ([]*backend.Conn, error) {
	j.ShardCount = max(j.ShardCount, len(shards))
	if len(shards) > 1 {
		j.FixClock()
	}
	if len(shards) > 1 && len(shards) >= len(j.Plan.Database.Shards) && use > xa.Peek {
		if err := j.takeScatterPlace(); err != nil {
			return nil, err
		}
	}
	return j.enterPastGates(shards, use)
}

// takeScatterPlace exempts a transaction that is under way: it may hold the locks that those with places are waiting for.
func (j *Job) takeScatterPlace() error {
	if j.scattering || j.Tx.HasBranches() {
		return nil
	}
	j.scattering = j.Scatters.TakeUnless(j.Tx.Stop(), j.Patience)
	if j.scattering {
		return nil
	}
	return cmp.Or(j.Tx.CheckTime(), backend.Busy("%d other statements, which is limits.max_scatter_statements, are using every shard", j.Scatters.Size()))
}

// enterAny prefers a shard that the transaction has already, and moves on from one that is down.
func (j *Job) enterAny(all []*backend.Shard, use xa.Use) ([]*backend.Conn, error) {
	i := slices.IndexFunc(all, j.Tx.Holds)
	if i < 0 {
		i = max(0, slices.IndexFunc(all, (*backend.Shard).SeemsUp))
	}
	for {
		conns, err := j.enterPastGates(all[i:i+1], use)
		if err == nil || all[i].SeemsUp() {
			return conns, err
		}
		i = slices.IndexFunc(all, (*backend.Shard).SeemsUp)
		if i < 0 {
			return nil, err
		}
	}
}

// UseFor returns the use of a read's step.
func UseFor(a plan.Access) xa.Use {
	switch {
	case a.NoTables:
		return xa.Peek
	case a.Shares:
		return xa.Share
	case a.Locks:
		return xa.Lock
	}
	return xa.Scan
}
