package merge

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/memory"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A row has its cells only if something needs them; otherwise it is passed on undecoded.
type row struct {
	payload []byte
	cells   []wire.Value
}

// A stream is the source of one site's rows.
type stream struct {
	site     schema.Site
	earlier  *stream // that has the connection before it, if any does
	conn     *backend.Conn
	columns  []wire.Column // nil until it is open
	packed   bool
	decodes  bool
	resizeTo []wire.Column // the result's, if the shard packs its values in other types

	row       row
	readAhead bool // row has yet to be returned
	isNeeded  bool // an ordered merge has come to one of its rows

	sent, finished bool
	hasReplied     bool // with so many columns as width says
	width          int
	backlog        *memory.RecordReader // has its rows, once it has had to give up the connection
}

func (s *stream) isSpent() bool { return s.columns != nil && s.row.payload == nil }

// start sends the queries of some streams, which are on different shards and in their order. If they lock rows, it waits until all have answered.
// The rows that the last query on a connection has left are set aside.
func (s *scatter) start(streams []*stream, query func(*stream) wire.Query) error {
	var earlier []*stream
	for _, stream := range streams {
		if stream.earlier != nil {
			earlier = append(earlier, stream.earlier)
		}
	}
	if err := s.setAside(earlier); err != nil {
		return err
	}
	locks := s.Locks || s.Session.InTransaction && s.Shards.MayLockReads()
	var waiting []*stream // for their locks, or for their statements to be prepared
	for _, stream := range streams {
		stream.sent = true
		if locks || !stream.conn.TrySend(query(stream)) {
			waiting = append(waiting, stream)
		}
	}
	return s.Shards.FanOut(connsOf(waiting), xa.OrderFor(s.OneRow), func(i int) error {
		stream := waiting[i]
		if err := stream.conn.Send(s.OwnQuery(func() wire.Query { return query(stream) })); err != nil || !locks {
			return err
		}
		return stream.awaitReply()
	})
}

func connsOf(streams []*stream) []*backend.Conn {
	conns := make([]*backend.Conn, len(streams))
	for i, stream := range streams {
		conns[i] = stream.conn
	}
	return conns
}

func (s *stream) awaitReply() (err error) {
	s.hasReplied = true
	s.width, err = s.conn.ReadReply()
	return err
}

func (s *stream) readRow() ([]byte, error) {
	if s.backlog != nil {
		return s.backlog.Next()
	}
	return s.conn.ReadRow()
}

// open reads the columns of a query that has been sent, and waits for its first row.
func (s *scatter) open(stream *stream) error {
	if stream.columns != nil {
		return nil
	}
	var err error
	if !stream.hasReplied {
		err = stream.awaitReply()
	}
	n := stream.width
	if err == nil {
		stream.columns, err = stream.conn.ReadColumns(n)
	}
	if err != nil {
		return err
	}
	if s.columns == nil {
		s.columns = stream.columns
	}
	if n == 0 || !slices.EqualFunc(stream.columns, s.columns, alike) || s.Grouping != nil && n != s.Grouping.Visible+s.Hidden {
		return wire.Errorf(mysql.ER_TABLE_DEF_CHANGED, "Shard %s returns other columns than expected; a schema change is under way or incomplete",
			stream.conn.Shard.Name)
	}
	if s.Prepared && !slices.EqualFunc(stream.columns, s.columns, func(a, b wire.Column) bool { return a.Type == b.Type }) {
		stream.resizeTo = s.columns
	}
	stream.decodes, stream.readAhead = s.Hidden > 0 || s.Order != nil || s.Grouping != nil || stream.resizeTo != nil, true
	stream.row.payload, err = stream.conn.ReadRow()
	if err == nil && stream.decodes && stream.row.payload != nil {
		err = stream.decode()
	}
	return err
}

// alike reports whether the values of one column can be sent under the definition of another.
// A server reports a string or an integer in one of several types, depending on its plan.
func alike(a, b wire.Column) bool {
	class := wire.ClassOf(a.Type)
	return bytes.Equal(a.Name, b.Name) && class == wire.ClassOf(b.Type) && (a.Type == b.Type || class == wire.Bytes || class == wire.Integer)
}

func (s *stream) decode() (err error) {
	s.row.cells, err = wire.ParseRow(s.row.cells[:0], s.row.payload, s.columns, s.packed)
	for i := 0; err == nil && i < len(s.resizeTo); i++ {
		if cell, column := &s.row.cells[i], &s.resizeTo[i]; cell.Type != column.Type && wire.ClassOf(cell.Type) == wire.Integer && !cell.Null {
			*cell = wire.PackedInteger(column, cell)
		}
	}
	return err
}

func (s *stream) next() (r *row, err error) {
	if !s.readAhead && s.row.payload != nil {
		s.row.payload, err = s.readRow()
		if s.decodes && s.row.payload != nil {
			err = s.decode()
		}
	}
	s.readAhead = false
	if s.row.payload == nil {
		return nil, err
	}
	return &s.row, err
}

// finish drops the rows that were not needed, and collects the sites' warnings and their counts for SQL_CALC_FOUND_ROWS.
func (s *scatter) finish(streams ...*stream) error {
	var asked []*stream
	for _, stream := range streams {
		if !stream.sent || stream.finished {
			continue
		}
		stream.finished = true
		if err := s.open(stream); err != nil {
			return err
		}
		if err := stream.conn.SkipRows(); err != nil {
			return err
		}
		if stream.conn.End.Warnings > 0 || s.HasFound {
			asked = append(asked, stream)
		}
	}
	if asked == nil {
		return nil
	}
	endings, found := make([]job.Ending, len(asked)), make([]uint64, len(asked))
	err := s.Shards.FanOut(connsOf(asked), xa.Once, func(i int) (err error) {
		endings[i], err = job.ReadEnding(asked[i].conn)
		if err == nil && s.HasFound {
			found[i], err = foundRows(asked[i].conn)
		}
		return err
	})
	for i := range asked {
		s.Add(endings[i])
		s.Found += found[i]
	}
	return err
}

func foundRows(conn *backend.Conn) (uint64, error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT FOUND_ROWS() LIMIT 1")})
	if err != nil {
		return 0, err
	}
	return integer(&result.Rows[0][0]), nil
}

// A concatenation yields the rows of one stream after another.
type concatenation struct {
	streams []*stream
	start   func(*stream) error // for a stream that is not open
	yielded uint64
}

func (c *concatenation) next() (*row, error) {
	for ; len(c.streams) > 0; c.streams = c.streams[1:] {
		if c.streams[0].columns == nil {
			if err := c.start(c.streams[0]); err != nil {
				return nil, err
			}
		}
		if r, err := c.streams[0].next(); r != nil || err != nil {
			c.yielded++
			return r, err
		}
	}
	return nil, nil
}

// A window is LIMIT.
type window struct {
	rows          source
	offset, count uint64
}

func (w *window) next() (*row, error) {
	if w.count == 0 {
		return nil, nil
	}
	for ; w.offset > 0; w.offset-- {
		if r, err := w.rows.next(); r == nil || err != nil {
			return nil, err
		}
	}
	r, err := w.rows.next()
	if r != nil {
		w.count--
	}
	return r, err
}

// isFull reports whether it has yielded all the rows that it may.
func (w *window) isFull() bool { return w.count == 0 }
