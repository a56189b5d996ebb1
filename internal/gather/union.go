package gather

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Under READ COMMITTED, only one statement sees one state of a shard. So where the rows keep changing, each shard gets a UNION ALL
// of all its fragments. A row of that starts with its fragment's number, and is NULL in the columns of the others.
// It is the last resort, since no fragment can then restrict another.

// A union is those queries while they run.
type union struct {
	*Run
	loaders []*loader
	starts  []int // of each fragment's columns, and then their end
	shards  []*unionShard
}

type unionShard struct {
	conn      *backend.Conn
	query     wire.Query
	fragments []int
	width     int
}

func (r *Run) needsUnion() bool {
	return r.Tx.WantsOneQuery() && !slices.ContainsFunc(r.Fragments, func(f plan.Fragment) bool { return f.Listing })
}

// loadUnion fills the copies of all the fragments.
func (r *Run) loadUnion() error {
	u := &union{Run: r, starts: []int{1}}
	for i, f := range r.Fragments {
		u.starts = append(u.starts, u.starts[i]+f.Width)
	}
	for i := range r.Fragments {
		if err := u.add(i); err != nil {
			return err
		}
	}
	var conns []*backend.Conn
	for _, shard := range u.shards {
		conns = append(conns, shard.conn)
		if len(shard.fragments) > 1 { // against sql_select_limit
			shard.query.SQL = append(shard.query.SQL, " LIMIT "+sqltext.NoLimit...)
		}
	}
	err := r.Shards.FanOut(conns, xa.Once, func(i int) (err error) {
		u.shards[i].width, err = conns[i].Ask(u.shards[i].query)
		return err
	})
	for i := 0; err == nil && i < len(u.shards); i++ {
		err = u.read(u.shards[i])
	}
	for i := 0; err == nil && i < len(u.loaders); i++ {
		err = u.loaders[i].flush()
	}
	if err != nil {
		return err
	}
	return r.readWarnings(conns)
}

// add adds a fragment's queries to those of its shards.
func (u *union) add(index int) error {
	l, err := u.startLoading(index)
	u.loaders = append(u.loaders, l)
	u.ColumnsBefore = fmt.Sprint(index, ", ", strings.Repeat("NULL, ", u.starts[index]-1))
	u.ColumnsAfter = strings.Repeat(", NULL", u.starts[len(u.Fragments)]-u.starts[index+1])
	for _, ask := range u.bounds(index) {
		shard, lead := u.shardOf(ask.conn), " UNION ALL ("
		if shard.fragments == nil {
			lead = "("
		}
		u.Bounds = ask.bounds
		part, q := u.QueryAt(l.SQL, ask.site), &shard.query
		q.SQL, q.Params = fmt.Appendf(q.SQL, "%s%s)", lead, part.SQL), append(q.Params, part.Params...)
		q.Prepared, q.Once, shard.fragments = len(q.Params) > 0, true, append(shard.fragments, index)
	}
	u.ColumnsBefore, u.ColumnsAfter = "", ""
	return err
}

func (u *union) shardOf(conn *backend.Conn) *unionShard {
	i := slices.IndexFunc(u.shards, func(s *unionShard) bool { return s.conn == conn })
	if i < 0 {
		i, u.shards = len(u.shards), append(u.shards, &unionShard{conn: conn})
	}
	return u.shards[i]
}

func (u *union) read(shard *unionShard) error {
	columns, err := shard.conn.ReadColumns(shard.width)
	for _, index := range shard.fragments {
		if l, end := u.loaders[index], u.starts[index+1]; err == nil && l.inserts == nil {
			err = l.createCopies(columns[end-len(l.Partials) : end])
		}
	}
	var cells []wire.Value
	for err == nil {
		var payload []byte
		payload, err = shard.conn.ReadRow()
		if payload == nil {
			break
		}
		if cells, err = wire.ParseRow(cells[:0], payload, columns, shard.query.Prepared); err == nil {
			_, index := cells[0].Integer()
			l := u.loaders[index]
			l.cells = cells[u.starts[index]:u.starts[index+1]]
			err = l.add(payload, schema.Site{}) // only a write needs the site
		}
	}
	return err
}
