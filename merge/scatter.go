package merge

import (
	"math"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A source yields rows. A row is valid until the next call, and nil is the end.
type source interface {
	next() (*row, error)
}

// A scatter is a read from several shards while it runs.
type scatter struct {
	*job.Job
	plan.Merge
	plan.Choice
	streams []*stream
	rounds  [][]int       // of streams that can run at once
	columns []wire.Column // with the hidden ones
	budget  budget

	overflow overflow
}

func runScatter(j *job.Job, read *plan.Read, sites []schema.Site, use xa.Use) error {
	if read.Merge == nil {
		return read.Route.Refusal
	}
	choice, err := j.Choose(read, sites, j.Tx.Repeatable())
	if err != nil {
		return err
	}
	if choice.Strategy == plan.TwoPhase {
		use = xa.Reread
	}
	s := &scatter{Job: j, Merge: *read.Merge, Choice: choice, budget: budget{limit: j.Tuning.MaxMemoryBytes, account: j.Memory}}
	s.overflow = overflow{account: j.Memory, inMemory: j.Tuning.MaxMemoryBytes / 4}
	if read.Locks && sites[0].Shard == sites[len(sites)-1].Shard && j.Session.Autocommit && !j.Session.InTransaction { // or each query would let go of its locks
		return j.Tx.Together(func() error { return s.enterAndRun(read, sites, use) })
	}
	return s.enterAndRun(read, sites, use)
}

func (s *scatter) enterAndRun(read *plan.Read, sites []schema.Site, use xa.Use) error {
	conns, err := s.EnterSites(sites, use)
	if err != nil {
		return err
	}
	defer s.overflow.close()
	for _, site := range s.Sites {
		i, _ := slices.BinarySearchFunc(sites, site, schema.Site.Compare)
		next := &stream{site: site, conn: conns[i], packed: s.Prepared}
		if n := len(s.streams); n > 0 && s.streams[n-1].conn == next.conn {
			next.earlier = s.streams[n-1]
		}
		s.streams = append(s.streams, next)
	}
	conns, s.rounds, s.HasFound = slices.Compact(conns), plan.Rounds(s.Sites), s.Plan.Leaves != nil
	before := rowsRead(conns)
	err = s.run(read.Locks)
	s.MergedRows = rowsRead(conns) - before
	return s.Tx.Leave(err)
}

func rowsRead(conns []*backend.Conn) (n int) {
	for _, conn := range conns {
		n += conn.RowsRead
	}
	return n
}

func (s *scatter) run(locks bool) error {
	var rows source
	var err error
	switch s.Strategy {
	case plan.TwoPhase:
		rows, err = s.fetchPage()
	case plan.InSequence:
		rows, err = s.inSequence()
	default:
		rows, err = s.allAtOnce(locks)
	}
	if err != nil {
		return err
	}
	if rows == nil { // every shard is without rows, so any of them has the whole answer
		return s.Relay(s.streams[0].conn, s.QueryAt(s.Plan.Direct, s.streams[0].site))
	}
	if err := s.send(&window{rows, s.Offset, s.Count}); err != nil {
		return err
	}
	for _, stream := range s.streams {
		if err := s.finish(stream); err != nil {
			return err
		}
	}
	return nil
}

// allAtOnce starts the query on all the shards. One that locks rows starts on each only when the
// last has answered, so that two such queries meet in the same order everywhere.
func (s *scatter) allAtOnce(locks bool) (source, error) {
	if g := s.Grouping; g != nil && g.Finer && g.HasPlain { // with finer groups, ONLY_FULL_GROUP_BY would let more pass
		if _, err := s.streams[0].conn.Describe(s.QueryAt(s.Plan.Direct, s.streams[0].site).SQL); err != nil {
			return nil, err
		}
	}
	s.RowLimit = s.RowsPerShard(&s.Merge)
	order := s.streams
	if !locks && len(s.rounds) > 1 {
		if order = s.inRounds(); s.Order == nil && s.Grouping == nil && !s.HasFound {
			return s.oneAfterAnother(order)
		}
	}
	for _, stream := range order {
		if err := s.start(stream, s.QueryAt(s.Part, stream.site)); err != nil {
			return nil, err
		}
		if locks {
			if err := s.open(stream); err != nil {
				return nil, err
			}
		}
	}
	return s.combine()
}

// inRounds returns the streams in an order that keeps all the shards at work.
func (s *scatter) inRounds() (streams []*stream) {
	for _, i := range slices.Concat(s.rounds...) {
		streams = append(streams, s.streams[i])
	}
	return streams
}

// oneAfterAnother sets no row aside: a shard starts on its next part when the rows of its last have been read.
func (s *scatter) oneAfterAnother(streams []*stream) (source, error) {
	c, unsent := &concatenation{streams: streams}, streams
	c.start = func(next *stream) error {
		for ; len(unsent) > 0 && (unsent[0].earlier == nil || unsent[0].earlier.isSpent()); unsent = unsent[1:] {
			if err := s.start(unsent[0], s.QueryAt(s.Part, unsent[0].site)); err != nil {
				return err
			}
		}
		return s.open(next)
	}
	return c, c.start(streams[0])
}

// combine returns the rows of the queries that have been sent, in their order and groups.
func (s *scatter) combine() (rows source, err error) {
	for _, stream := range s.streams {
		if err := s.open(stream); err != nil {
			return nil, err
		}
	}
	rows = &concatenation{streams: s.streams}
	keys, err := s.order(s.Order)
	if err == nil && len(keys) > 0 {
		rows, err = s.newSortedMerge(keys)
	}
	if err == nil && s.Grouping != nil {
		return s.group(rows, keys)
	}
	return rows, err
}

// inSequence asks a shard only when those before it have given too few rows, and only for as many as are missing.
func (s *scatter) inSequence() (source, error) {
	c := &concatenation{streams: s.streams}
	c.start = func(next *stream) error {
		if s.RowLimit = s.Offset + s.Count; s.RowLimit != math.MaxUint64 {
			s.RowLimit -= c.yielded
		}
		if err := s.start(next, s.QueryAt(s.Part, next.site)); err != nil {
			return err
		}
		return s.open(next)
	}
	return c, c.start(s.streams[0])
}

// send writes the client's columns of each row.
func (s *scatter) send(rows source) error {
	r, err := rows.next() // an error before the first row is then the whole reply
	if err != nil {
		return err
	}
	visible := len(s.columns) - s.Hidden
	var buffer []byte
	for err = s.WriteColumns(s.columns[:visible]); r != nil && err == nil; {
		payload := r.payload
		if r.cells != nil {
			if buffer, err = memory.Grow(s.Memory, buffer[:0], sizeOf(r.cells[:visible])); err != nil {
				return err
			}
			buffer = wire.AppendRow(buffer, r.cells[:visible], s.Prepared)
			payload = buffer
		}
		s.Sent++
		if err = s.Client.WritePacket(payload); err == nil {
			r, err = rows.next()
		}
	}
	return err
}

// column turns a place in a plan into an index into a row.
func (s *scatter) column(place int) int { return len(s.columns) - s.Hidden + place }
