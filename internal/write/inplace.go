package write

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// inPlace runs a write whose rows each shard finds by itself: an UPDATE, a DELETE, or an INSERT into a table that is whole.
func inPlace(j *job.Job, w *plan.Write, sites []schema.Site) error {
	stays, err := j.Stays(w.NewKeys, sites)
	if err != nil {
		return err
	}
	late, err := raiseAssigned(j, w.NewIDs)
	if err != nil {
		return err
	}
	if needsRows(j, w.Duties) {
		return gatherIfStrayed(j, w, keptInPlace(j, w, sites, late))
	}
	if w.Duties.ChecksOff {
		defer j.Session.Override(noForeignKeyChecks)()
	}
	m := mutation{job: j, database: j.Plan.Database, sites: sites, order: xa.OrderFor(w.OneRow), streams: w.Returning}
	if w.Global != nil {
		m.toEveryCopy(w.Global, &copies{job: j, query: j.Query(j.Plan.Direct, schema.Home)})
	} else {
		m.searches = true
		m.parts = &filteredParts{job: j, write: w, sites: sites, stays: stays, replies: make([]reply, len(sites))}
	}
	m.add(late.duties(j)...)
	m.add(assignedIDDuties(j, w.NewIDs)...)
	return gatherIfStrayed(j, w, m.run())
}

// gatherIfStrayed is for a write that a stray may have failed. Once it is gathered its rows are known, and with them the strays in their way.
func gatherIfStrayed(j *job.Job, w *plan.Write, err error) error {
	mayHaveClashed := w.Clashing != nil && wire.Code(err) == mysql.ER_DUP_ENTRY
	if mayHaveClashed || w.Global != nil && !w.Returning && mayBeBlocked(j.Plan.Database, err) {
		return plan.NeedsGather("this write now", "the database is being resharded, and a row that belongs to another shard may be in its way",
			afterTheMove)
	}
	return err
}

// filteredParts are the client's own statement, for each site.
type filteredParts struct {
	job     *job.Job
	write   *plan.Write
	sites   []schema.Site
	stays   []bool                 // see Binding.Stays
	bounds  map[schema.Site]string // of a write that is Followed
	replies []reply

	total      tally
	shardFound bool // some row, on the shard whose replies are being taken
}

func (p *filteredParts) relay(conn *backend.Conn) error {
	j := p.job
	if p.write.InsertID != plan.NeverGenerated {
		return insertWhole(j, p.write, conn)
	}
	if j.MeetsStrays {
		return j.Relay(conn, j.QueryAt(p.write.Part, p.sites[0]))
	}
	return j.Relay(conn, j.QueryOn(conn, j.Plan.Direct))
}

// moves reports whether a row that part i finds would belong to another site.
func (p *filteredParts) moves(i int) bool { return p.stays != nil && !p.stays[i] }

func (p *filteredParts) send(conn *backend.Conn, i int) error {
	q := p.job.OwnQuery(func() wire.Query {
		if p.bounds == nil {
			return p.job.QueryAt(p.write.Part, p.sites[i])
		}
		p.job.Bounds = p.bounds[p.sites[i]]
		return p.job.QueryAt(p.write.Followed.Apply, p.sites[i])
	})
	q.Once = p.bounds != nil
	err := p.replies[i].ask(conn, q)
	if p.moves(i) && dependsOnShard(err) {
		return plan.RefuseMove(p.write.NewKeys[0].Table)
	}
	return err
}

func (p *filteredParts) take(conn *backend.Conn, i int) error {
	j := p.job
	before := j.AffectedRows + j.Sent
	if err := p.replies[i].addTo(j, conn); err != nil {
		return err
	}
	counts := parseInfo(j.Info)
	p.total.add(counts)
	found := j.AffectedRows+j.Sent != before || counts[0] != 0
	if found && p.moves(i) {
		return plan.RefuseMove(p.write.NewKeys[0].Table)
	}
	p.shardFound = p.shardFound || found
	isLast := i+1 == len(p.sites)
	if isLast || p.sites[i+1].Shard != p.sites[i].Shard {
		if !p.shardFound {
			j.Shards.Unchanged(conn)
		}
		p.shardFound = false
	}
	if isLast && len(j.Info) > 0 {
		p.total.report(j)
	}
	return nil
}

// dependsOnShard reports whether an error comes from a shard's other rows, and so may not hold where the row belongs.
func dependsOnShard(err error) bool {
	return slices.Contains([]uint16{mysql.ER_NO_REFERENCED_ROW, mysql.ER_NO_REFERENCED_ROW_2, mysql.ER_DUP_ENTRY}, wire.Code(err))
}

// insertWhole learns whether the server generated an id, since only that changes LAST_INSERT_ID().
func insertWhole(j *job.Job, w *plan.Write, conn *backend.Conn) error {
	mustAsk := w.InsertID == plan.MaybeGenerated
	if mustAsk {
		if err := forgetInsertID(conn); err != nil {
			return err
		}
	}
	conn.HasInsertID = true
	if err := j.Relay(conn, j.QueryOn(conn, j.Plan.Direct)); err != nil {
		return err
	}
	id := j.InsertID
	if mustAsk && (id != 0 || j.HasRows) {
		var err error
		if id, err = askInsertID(conn); err != nil {
			return err
		}
	}
	conn.HasInsertID = id != 0 || !mustAsk
	if id != 0 {
		j.Session.LastInsertID = id
	}
	return nil
}

// forgetInsertID precedes an INSERT after which askInsertID is to tell the id that it has generated, or 0.
func forgetInsertID(conn *backend.Conn) (err error) {
	if conn.HasInsertID {
		err = conn.Exec(backend.Do("LAST_INSERT_ID(0)"))
	}
	conn.HasInsertID = true
	return err
}

func askInsertID(conn *backend.Conn) (uint64, error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT LAST_INSERT_ID() LIMIT 1")})
	if err != nil {
		return 0, err
	}
	_, id := result.Rows[0][0].Integer()
	return id, nil
}
