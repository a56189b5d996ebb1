package merge

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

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

	overflow *memory.Records // nil until rows are set aside
}

func (s *scatter) enterAndRun(sites []schema.Site, use xa.Use) error {
	conns, err := s.Shards.Search(s.Plan.Database, sites, use, xa.OrderFor(s.OneRow && s.Grouping == nil))
	if err != nil {
		return err
	}
	defer func() { s.overflow.Close() }()
	for _, site := range s.Sites {
		i, _ := slices.BinarySearchFunc(sites, site, schema.Site.Compare)
		next := &stream{site: site, conn: conns[i], packed: s.Prepared}
		if n := len(s.streams); n > 0 && s.streams[n-1].conn == next.conn {
			next.earlier = s.streams[n-1]
		}
		s.streams = append(s.streams, next)
	}
	conns, s.rounds, s.HasFound = slices.Compact(conns), plan.Rounds(s.Sites), s.Plan.Effects != nil
	before := rowsRead(conns)
	err = s.run()
	s.MergedRows = rowsRead(conns) - before
	return s.Shards.Leave(s.gatherIfTooLong(err))
}

func rowsRead(conns []*backend.Conn) (n int) {
	for _, conn := range conns {
		n += conn.RowsRead
	}
	return n
}

// answerWithoutRows is for when no shard has any. Each then has the whole answer, unless the statement as written would find its strays.
func (s *scatter) answerWithoutRows() error {
	first := s.streams[0]
	if route := s.Plan.Route(); route != nil && route.HasStrays([]int{first.site.Shard}) {
		return plan.NeedsGather("this aggregate of no rows now", "the database is being resharded", "run it when the move is done")
	}
	return s.Relay(first.conn, s.QueryAt(s.Plan.Direct, first.site))
}

func (s *scatter) run() error {
	var rows source
	var err error
	switch s.Strategy {
	case plan.TwoPhase:
		rows, err = s.fetchPage()
	case plan.InSequence:
		rows, err = s.inSequence()
	default:
		rows, err = s.allAtOnce()
	}
	if err != nil {
		return err
	}
	if rows == nil {
		return s.answerWithoutRows()
	}
	page := &window{rows, s.Offset, s.Count}
	if err := s.send(page); err != nil {
		return err
	}
	if page.isFull() && s.SkipsLocked {
		s.freeUnneeded()
	}
	return s.finish(s.streams...)
}

// freeUnneeded is for a job queue. Each shard has locked its first rows, and other workers would skip those that are not returned.
func (s *scatter) freeUnneeded() {
	if s.Strategy != plan.AllAtOnce || s.Order == nil || s.Grouping != nil || s.Shards.MayLockReads() {
		return
	}
	for _, conn := range slices.Compact(connsOf(s.streams)) {
		if !slices.ContainsFunc(s.streams, func(other *stream) bool { return other.conn == conn && other.isNeeded }) {
			s.Shards.Unneeded(conn)
		}
	}
}

// gatherIfTooLong is for values that overflow a shard's sort buffer in an order that only the proxy has asked for,
// and for more rows of DISTINCT than the proxy may sort.
func (s *scatter) gatherIfTooLong(err error) error {
	if s.Grouping == nil || wire.Code(err) != mysql.ER_OUT_OF_SORTMEMORY || s.overflow != nil {
		return err
	}
	if s.budget.used <= s.budget.limit || s.Grouping.Distinct {
		return &plan.GatherNeeded{Why: err}
	}
	return err
}

// allAtOnce starts the query on all the shards.
func (s *scatter) allAtOnce() (source, error) {
	if g := s.Grouping; g != nil && g.Finer && g.HasPlain { // with finer groups, ONLY_FULL_GROUP_BY would let more pass
		if err := s.describe(); err != nil {
			return nil, err
		}
	}
	s.RowLimit = s.RowsPerShard(&s.Merge)
	rounds := s.inRounds()
	if !s.Locks && len(rounds) > 1 && s.Order == nil && s.Grouping == nil && !s.HasFound {
		return s.oneAfterAnother(slices.Concat(rounds...))
	}
	for _, round := range rounds {
		if err := s.start(round, s.part); err != nil {
			return nil, err
		}
	}
	return s.combine()
}

// describe has a shard check the statement as it was written.
func (s *scatter) describe() error {
	first := s.streams[0]
	return s.Shards.FanOut([]*backend.Conn{first.conn}, xa.Once, func(int) error {
		_, err := first.conn.Describe(s.QueryAt(s.Plan.Direct, first.site).SQL)
		return err
	})
}

// part returns a stream's query.
func (s *scatter) part(of *stream) wire.Query { return s.QueryAt(s.Part, of.site) }

// inRounds divides the streams so that those of a round can run at once. Locks are taken in the sites' order.
func (s *scatter) inRounds() (rounds [][]*stream) {
	if s.Locks && len(s.rounds) > 1 && !s.OneRow {
		return slices.Collect(slices.Chunk(s.streams, 1))
	}
	for n, round := range s.rounds {
		rounds = append(rounds, nil)
		for _, i := range round {
			rounds[n] = append(rounds[n], s.streams[i])
		}
	}
	return rounds
}

// oneAfterAnother sets no row aside: a shard starts on its next part when the rows of its last have been read.
func (s *scatter) oneAfterAnother(streams []*stream) (source, error) {
	c, unsent := &concatenation{streams: streams}, streams
	c.start = func(next *stream) error {
		n := 0
		for n < len(unsent) && (unsent[n].earlier == nil || unsent[n].earlier.isSpent()) {
			n++
		}
		if err := s.start(unsent[:n], s.part); err != nil {
			return err
		}
		unsent = unsent[n:]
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

// lazyShards is how many shards of a sequence are asked one by one. If they have too few rows, all the others are asked at once.
const lazyShards = 2

// inSequence asks a shard only when those before it have given too few rows, and only for as many as are missing.
func (s *scatter) inSequence() (source, error) {
	c := &concatenation{streams: s.streams}
	c.start = func(next *stream) error {
		if next.sent {
			return s.open(next)
		}
		s.RowLimit = s.Offset + s.Count
		if s.IsLimited() {
			s.RowLimit -= c.yielded
		}
		if err := s.start(s.askedWith(next), s.part); err != nil {
			return err
		}
		return s.open(next)
	}
	return c, c.start(s.streams[0])
}

// askedWith returns the streams of a sequence that start together with one, in locking order.
func (s *scatter) askedWith(next *stream) []*stream {
	i := slices.Index(s.streams, next)
	if len(s.rounds) > 1 || s.IsLimited() && (s.Locks || i < lazyShards) {
		return s.streams[i : i+1]
	}
	return slices.SortedFunc(slices.Values(s.streams[i:]), func(a, b *stream) int { return a.site.Compare(b.site) })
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
		if err = s.WriteRow(payload); err == nil {
			r, err = rows.next()
		}
	}
	return err
}

// column turns a place in a plan into an index into a row.
func (s *scatter) column(place int) int { return len(s.columns) - s.Hidden + place }
