package jobtest

import (
	"cmp"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/xa"
)

// Shards is a job.Shards without transactions, which notes what it is asked for.
type Shards struct {
	Uses        []xa.Use        // of each step
	Outcomes    []error         // that each has been left with
	Unwritten   []string        // the shards that were said to be unchanged
	Located     [][]schema.Site // what Locate returns, call after call
	FanOuts     int
	RetriesLeft int
	Restarts    int
	Stopped     error // what CheckTime returns

	conns   []*backend.Conn
	isFinal bool
}

// Enter returns each site's connection, or the first shard's.
func (s *Shards) Enter(_ *schema.Database, sites []schema.Site, use xa.Use) (conns []*backend.Conn, err error) {
	s.Uses = append(s.Uses, use)
	for _, site := range sites {
		conns = append(conns, s.conns[site.Shard])
	}
	if conns == nil {
		return s.conns[:1], nil
	}
	return conns, nil
}

// Search is Enter.
func (s *Shards) Search(d *schema.Database, sites []schema.Site, use xa.Use, _ xa.Order) ([]*backend.Conn, error) {
	return s.Enter(d, sites, use)
}

// FanOut does the shards' work from the last to the first, as nothing may rest on their order.
func (s *Shards) FanOut(conns []*backend.Conn, _ xa.Order, work func(int) error) (first error) {
	s.FanOuts++
	for _, conn := range slices.Backward(slices.Compact(slices.Clone(conns))) {
		var err error
		for i := 0; err == nil && i < len(conns); i++ {
			if conns[i] == conn {
				err = work(i)
			}
		}
		first = cmp.Or(err, first)
	}
	return first
}

// Unchanged notes a shard.
func (s *Shards) Unchanged(conn *backend.Conn) { s.Unwritten = append(s.Unwritten, conn.Shard.Name) }

// Unneeded does nothing, as there are no locks.
func (s *Shards) Unneeded(*backend.Conn) {}

// KeepsGapLocks is true.
func (s *Shards) KeepsGapLocks() bool { return true }

// WantsGather is false.
func (s *Shards) WantsGather() bool { return false }

// Locate uses up the first of Located.
func (s *Shards) Locate(*schema.Table, []schema.ID, []schema.Site) (sites []schema.Site) {
	sites, s.Located = s.Located[0], s.Located[1:]
	return sites
}

// Leave drops what has not been read.
func (s *Shards) Leave(err error) error {
	for _, conn := range s.conns {
		conn.Drain()
	}
	s.Outcomes = append(s.Outcomes, err)
	return err
}

// Together runs the steps.
func (s *Shards) Together(steps func() error) error { return steps() }

// Repeatable is true.
func (s *Shards) Repeatable() bool { return true }

// MayLockReads is false.
func (s *Shards) MayLockReads() bool { return false }

// Padding is a space.
func (s *Shards) Padding(string, *backend.Shard) ([]byte, error) { return []byte(" "), nil }

// Start allows retries again.
func (s *Shards) Start(backend.Moment, *sqltext.Statement) { s.isFinal = false }

// CheckTime returns Stopped.
func (s *Shards) CheckTime() error { return s.Stopped }

// ForbidRetry makes Retry false.
func (s *Shards) ForbidRetry() { s.isFinal = true }

// Retry uses up one of RetriesLeft.
func (s *Shards) Retry(error) bool {
	s.RetriesLeft--
	return s.RetriesLeft >= 0 && !s.isFinal
}

// Restart counts.
func (s *Shards) Restart() { s.Restarts++ }

// HasBranches is false.
func (s *Shards) HasBranches() bool { return false }

// Rest does nothing.
func (s *Shards) Rest() {}
