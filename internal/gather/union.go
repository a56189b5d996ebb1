package gather

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Under READ COMMITTED, only one statement sees one state of a shard. So each shard gets a UNION ALL of its fragments that take no locks.
// A row of that starts with its fragment's number, and is NULL in the columns of the others. The shard's heads are a last fragment.
//
// A fragment that can restrict another is scouted first: it is read for its keys alone. If the union then brings a key
// that was not among those, the other may lack rows, and the statement runs again.

// maxBoundsBytes is how much of keys the queries of a union may have between them, so that each fits a packet.
const maxBoundsBytes = 4 << 20

// A union is those queries while they are made and run.
type union struct {
	*Run
	asks        map[int][]*ask // by fragment
	boundsBytes int

	loaders map[int]*loader
	starts  []int // of each fragment's columns, then of the heads, and then their end
	queries []*unionShard
}

type unionShard struct {
	conn      *backend.Conn
	query     wire.Query
	fragments []int
	width     int
	heads     *marks.Heads // nil unless they are wanted
}

// newUnion returns nil if the fragments can be read one by one.
func (r *Run) newUnion() *union {
	if !r.Tx.NeedsOneQuery() {
		return nil
	}
	u, queries := &union{Run: r, asks: map[int][]*ask{}, loaders: map[int]*loader{}}, 0
	for i := range r.Fragments {
		if u.takes(i) {
			queries += len(r.sites[i])
		}
	}
	if r.locks() && queries < 2 {
		return nil
	}
	return u
}

func (u *union) takes(index int) bool {
	f := &u.Fragments[index]
	return !f.Listing && !u.locksRowsOf(f)
}

// include settles what a fragment is asked, and learns its keys if another may want them.
func (u *union) include(index int) error {
	u.noteLoading(index)
	asks, size := u.asksFor(index), 0
	for _, ask := range asks {
		for _, piece := range ask.restriction {
			size += len(piece.Text)
		}
	}
	if u.boundsBytes+size > maxBoundsBytes {
		asks, size = u.asksForAll(index), 0
	}
	u.asks[index], u.boundsBytes, u.loaded[index] = asks, u.boundsBytes+size, true
	if u.Tx.MayScout() && u.isAwaited(index) {
		return u.scout(index, asks)
	}
	u.forgoKeys(index)
	return u.shards.connect(asks)
}

// load fills the copies of the fragments that have been included.
func (u *union) load() error {
	defer u.Step("gather: all fragments in one query for each shard")()
	u.starts = []int{1}
	for i, f := range u.Fragments {
		if !u.takes(i) {
			f.Width = 0
		}
		u.starts = append(u.starts, u.starts[i]+f.Width)
	}
	u.starts = append(u.starts, u.starts[len(u.Fragments)]+marks.HeadsWidth)
	for i := range u.Fragments {
		if err := u.add(i); err != nil {
			return err
		}
	}
	for _, shard := range u.queries {
		if err := shard.checkSize(); err != nil {
			return err
		}
	}
	conns := u.complete()
	err := u.Shards.FanOut(conns, xa.Once, func(i int) (err error) {
		u.queries[i].width, err = conns[i].Ask(u.queries[i].query)
		return err
	})
	for i := 0; err == nil && i < len(u.queries); i++ {
		err = u.read(u.queries[i])
	}
	for i := 0; err == nil && i < len(u.Fragments); i++ {
		if l := u.loaders[i]; l != nil {
			err = l.finish()
		}
	}
	if err != nil {
		return err
	}
	if u.hasNewKeys() {
		return u.Tx.ScoutedInVain()
	}
	return u.readWarnings(conns)
}

// add adds a fragment's queries to those of its shards.
func (u *union) add(index int) (err error) {
	if !u.takes(index) {
		return nil
	}
	u.loaders[index], err = u.newLoader(index)
	u.ColumnsBefore, u.ColumnsAfter = u.padding(index)
	for i := 0; err == nil && i < len(u.asks[index]); i++ {
		ask := u.asks[index][i]
		shard, lead := u.shardOf(ask.conn), " UNION ALL ("
		if shard.fragments == nil {
			lead = "("
		}
		u.Restriction, u.RowLimit = ask.restriction, u.loaders[index].limit
		part, q := u.QueryAt(u.Fragments[index].SQL, ask.site), &shard.query
		q.SQL, q.Params = fmt.Appendf(q.SQL, "%s%s)", lead, part.SQL), append(q.Params, part.Params...)
		q.Prepared, q.Once, shard.fragments = len(q.Params) > 0, true, append(shard.fragments, index)
		err = u.Memory.Reserve(2 * len(part.SQL)) // it is in a buffer that grows, and in the connection's
	}
	u.ColumnsBefore, u.ColumnsAfter = "", ""
	return err
}

// padding returns what stands around the columns of a fragment.
func (u *union) padding(index int) (before, after string) {
	return fmt.Sprint(index, ", ", strings.Repeat("NULL, ", u.starts[index]-1)), strings.Repeat(", NULL", u.starts[len(u.starts)-1]-u.starts[index+1])
}

func (u *union) shardOf(conn *backend.Conn) *unionShard {
	i := slices.IndexFunc(u.queries, func(s *unionShard) bool { return s.conn == conn })
	if i < 0 {
		i, u.queries = len(u.queries), append(u.queries, &unionShard{conn: conn})
	}
	return u.queries[i]
}

// checkSize refuses a query that has outgrown the server's limits by repeating the statement's conditions. A long one would cost the connection.
func (s *unionShard) checkSize() error {
	const harmless, margin = 1 << 20, 64 << 10
	size := margin + sizeOf(s.query)
	if len(s.query.Params) > math.MaxUint16 {
		return refuseUnion("it would have over 65,535 placeholders")
	}
	if size < harmless {
		return nil
	}
	result, err := s.conn.Fetch(wire.Query{SQL: []byte("SELECT @@max_allowed_packet LIMIT 1")})
	if err != nil {
		return err
	}
	if _, limit := result.Rows[0][0].Integer(); uint64(size) > limit {
		return refuseUnion("it would be longer than max_allowed_packet")
	}
	return nil
}

func refuseUnion(reason string) error {
	return wire.Refuse("this statement on so many physical tables under READ COMMITTED",
		"only one query for each shard would see one state of them, and "+reason, "shorten it, or use REPEATABLE READ")
}

// complete ends the queries, which must be sent next, and returns their connections.
func (u *union) complete() (conns []*backend.Conn) {
	for _, shard := range u.queries {
		conns = append(conns, shard.conn)
	}
	before, _ := u.padding(len(u.Fragments))
	for i, heads := range u.Tx.HeadsWithin(conns) {
		shard := u.queries[i]
		shard.heads = heads
		if heads != nil {
			shard.query.SQL = fmt.Appendf(shard.query.SQL, " UNION ALL (SELECT %sheads.* FROM (%s) heads)", before, marks.HeadsQuery(marks.Table))
		}
		if len(shard.fragments) > 1 || heads != nil { // against sql_select_limit
			shard.query.SQL = append(shard.query.SQL, " LIMIT "+sqltext.NoLimit...)
		}
	}
	return conns
}

func (u *union) read(shard *unionShard) error {
	columns, err := shard.conn.ReadColumns(shard.width)
	if err != nil {
		return err
	}
	for _, index := range shard.fragments {
		l, end := u.loaders[index], u.starts[index+1]
		l.createCopies(columns[end-len(l.Partials) : end])
	}
	var cells []wire.Value
	for err == nil {
		var payload []byte
		payload, err = shard.conn.ReadRow()
		if payload == nil {
			break
		}
		if cells, err = wire.ParseRow(cells[:0], payload, columns, shard.query.Prepared); err == nil {
			err = u.take(shard, payload, columns, cells)
		}
	}
	return err
}

func (u *union) take(shard *unionShard, payload []byte, columns []wire.Column, cells []wire.Value) error {
	_, index := cells[0].Integer()
	from, to := u.starts[index], u.starts[index+1]
	cells = cells[from:to]
	if l := u.loaders[int(index)]; l != nil && l.first != nil {
		return l.first.add(shard.conn, payload, columns, shard.query.Prepared, from, to)
	} else if l != nil {
		l.cells = cells
		return l.add(payload, schema.Site{}) // only the target of a write needs the site, and that is locked
	}
	_, latest := cells[1].Integer()
	return shard.heads.Add([]string{string(cells[0].Data), strconv.FormatUint(latest, 10), string(cells[2].Data)})
}
