package gather

import (
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// maxPipelined is how much SQL a connection is sent behind a query whose rows have yet to be read. Its server reads none of it until then.
const maxPipelined = 16 << 10

// An ask is a fragment's query to one physical table.
type ask struct {
	fragment    int
	site        schema.Site
	restriction plan.Template

	conn   *backend.Conn
	loader *loader
	query  wire.Query
	width  int // of its result, once that has begun
}

// build makes the ask's query, which stays valid.
func (r *Run) build(a *ask) {
	a.query = r.OwnQuery(func() wire.Query {
		r.Restriction, r.RowLimit = a.restriction, a.loader.limit
		return r.QueryAt(a.loader.SQL, a.site)
	})
	a.query.Prepared, a.query.Once = len(a.query.Params) > 0, !r.IsFlat || len(a.restriction) > len(unrestricted)
}

// askAll passes the rows of some asks to their loaders.
func (r *Run) askAll(asks []*ask) error {
	err := r.shards.connect(asks)
	if r.mayWaitForLocks() {
		for _, turn := range turns(asks, len(asks) > 0 && r.locksRowsOf(asks[0].loader.Fragment)) {
			if err == nil {
				err = r.askInLockOrder(turn)
			}
		}
		asks = nil
	}
	for err == nil && len(asks) > 0 {
		asks, err = r.askAtOnce(asks)
	}
	if err != nil {
		return err
	}
	return r.shards.confirm()
}

// turns divides one fragment's asks so that those of a turn have a connection each. Locks are taken in the sites' order.
func turns(asks []*ask, locking bool) (all [][]*ask) {
	sites := make([]schema.Site, len(asks))
	for i, ask := range asks {
		sites[i] = ask.site
	}
	if locking && plan.SharesShard(sites) {
		return slices.Collect(slices.Chunk(asks, 1))
	}
	for n, round := range plan.Rounds(sites) {
		all = append(all, nil)
		for _, i := range round {
			all[n] = append(all[n], asks[i])
		}
	}
	return all
}

func (r *Run) askInLockOrder(asks []*ask) error {
	err := r.Shards.FanOut(connsOf(asks), xa.LockOrder, func(i int) (err error) {
		r.build(asks[i])
		asks[i].width, err = asks[i].conn.Ask(asks[i].query)
		return err
	})
	if err != nil {
		return err
	}
	return r.readAll(asks)
}

// askAtOnce sends each connection as many of the asks as it can take without waiting, and reads their rows. It returns the others.
func (r *Run) askAtOnce(asks []*ask) (rest []*ask, err error) {
	var sent, unprepared []*ask
	room := map[*backend.Conn]int{}
	for _, a := range asks {
		left, isBusy := room[a.conn]
		if isBusy && left <= 0 {
			rest = append(rest, a)
			continue
		}
		r.build(a)
		switch size := sizeOf(a.query); {
		case !isBusy && a.conn.TrySend(a.query):
			room[a.conn], sent = maxPipelined, append(sent, a)
		case !isBusy:
			room[a.conn], sent, unprepared = 0, append(sent, a), append(unprepared, a)
		case size <= left && a.conn.TrySend(a.query):
			room[a.conn], sent = left-size, append(sent, a)
		default:
			room[a.conn], rest = 0, append(rest, a)
		}
	}
	if err := r.Shards.FanOut(connsOf(unprepared), xa.Once, func(i int) error { return unprepared[i].conn.Send(unprepared[i].query) }); err != nil {
		return nil, err
	}
	if err := r.fillMeanwhile(); err != nil {
		return nil, err
	}
	return rest, r.readAll(sent)
}

func sizeOf(q wire.Query) int {
	const bytesPerParam = 16
	size := len(q.SQL)
	for _, param := range q.Params {
		size += len(param.Data) + bytesPerParam
	}
	return size
}

func connsOf(asks []*ask) []*backend.Conn {
	conns := make([]*backend.Conn, len(asks))
	for i, a := range asks {
		conns[i] = a.conn
	}
	return conns
}

// readAll reads the rows of asks that have been sent, and then their warnings.
func (r *Run) readAll(asks []*ask) (err error) {
	var last []*backend.Conn
	var overtaken []*ask // by a later query, which has cleared their warnings
	for i, a := range asks {
		if a.width == 0 {
			if a.width, err = a.conn.ReadReply(); err != nil {
				return err
			}
		}
		if err := a.loader.read(a); err != nil {
			return err
		}
		switch {
		case a.conn.End.Warnings == 0 || a.loader.scouts:
		case slices.ContainsFunc(asks[i+1:], func(later *ask) bool { return later.conn == a.conn }):
			overtaken = append(overtaken, a)
		default:
			last = append(last, a.conn)
		}
	}
	err = r.readWarnings(last)
	for i := 0; err == nil && i < len(overtaken); i++ {
		err = r.askForWarnings(overtaken[i])
	}
	return err
}

func (r *Run) askForWarnings(a *ask) error {
	defer a.conn.Aside()()
	if err := a.conn.Send(a.query); err != nil {
		return err
	}
	if _, err := a.conn.Await(); err != nil {
		return err
	}
	return r.readWarnings([]*backend.Conn{a.conn})
}

func (r *Run) readWarnings(conns []*backend.Conn) (err error) {
	warnings := make([]session.Diagnostics, len(conns))
	if slices.ContainsFunc(conns, func(conn *backend.Conn) bool { return conn.End.Warnings > 0 }) {
		err = r.Shards.FanOut(conns, xa.Once, func(i int) (err error) {
			warnings[i], err = conns[i].Diagnostics()
			return err
		})
	}
	for i := 0; err == nil && i < len(conns); i++ {
		err = r.noteWarnings(warnings[i])
	}
	return err
}
