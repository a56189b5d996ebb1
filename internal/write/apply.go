package write

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/gather"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// rowChanges is what a gathered UPDATE or DELETE does to one table, row by row. The rows are locked already.
type rowChanges struct {
	*plan.Target
	job     *job.Job
	cluster *catalog.Cluster

	ordered   bool
	rows      map[schema.Site][]row
	highestID uint64
	claims    []plan.Claim
}

// A verb is what is done to a row. Without an order, they are applied in this one, so that a row which moves makes room for another.
type verb uint8

const (
	deleting verb = iota
	updating
	inserting
)

type row struct {
	verb        verb
	rank        int // its place in the statement's order
	identity    string
	values      []string
	errorValues int      // of ENUMs, among those
	watched     []string // the new values of the target's Watched columns
}

// setValues gives a row the exported values of some columns.
func (r *row) setValues(columns []*schema.Column, cells []wire.Value) {
	for i, column := range columns {
		r.values = append(r.values, string(column.Literal(nil, &cells[i])))
		if column.IsErrorValue(&cells[i]) {
			r.errorValues++
		}
	}
}

func newRowChanges(j *job.Job, t *plan.Target, ordered bool) *rowChanges {
	return &rowChanges{Target: t, job: j, cluster: j.Snapshot.Cluster(t.Database), ordered: ordered, rows: map[schema.Site][]row{}}
}

// takeTurn precedes the reading of a global table's rows.
func (c *rowChanges) takeTurn(table string) error {
	conns, err := c.job.EnterShards(c.cluster.Shards[:1], xa.Write)
	if err != nil {
		return err
	}
	return c.job.Tx.Leave(lockCopies(conns[0], []string{table}))
}

func (c *rowChanges) delete(origin gather.Origin, rank int) {
	c.rows[origin.Site] = append(c.rows[origin.Site], row{verb: deleting, rank: rank, identity: origin.Identity})
}

// store notes a row that gets the exported values of some columns, and has those of the Watched ones.
func (c *rowChanges) store(site schema.Site, r row, columns []*schema.Column, cells, watched []wire.Value) {
	r.setValues(columns, cells)
	for i, column := range c.Watched {
		r.watched = append(r.watched, string(column.Literal(nil, &watched[i])))
	}
	if c.Claims && !watched[0].Null {
		c.claims = append(c.claims, plan.Claim{ID: c.Watched[0].ParseID(watched[0].Data), Site: site})
	}
	c.rows[site] = append(c.rows[site], r)
}

// stored returns the columns that a row takes along when it moves.
func (c *rowChanges) stored() []*schema.Column {
	return slices.DeleteFunc(slices.Clone(c.Columns), func(column *schema.Column) bool { return column.Generated })
}

func (c *rowChanges) readUpdated(r *gather.Run, ranks map[uint64]int) error {
	columns, stored := c.Assigned, c.stored()
	if c.Moves {
		columns = slices.Concat(c.Assigned, stored)
		for _, key := range c.Table.KeyColumns() {
			columns = append(columns, key.AsKey())
		}
	}
	return r.ReadBack(c.Copy, slices.Concat(columns, c.Watched), plan.ChangedColumn+" IS NOT NULL", false, func(cells []wire.Value) (err error) {
		watched := cells[len(columns):]
		_, number := watched[len(c.Watched)].Integer()
		origin := r.Origins[c.Fragment][number]
		owner, rank := origin.Site, ranks[number]
		for i, column := range c.Assigned {
			if column.AutoIncrement {
				if negative, id := cells[i].Integer(); !negative {
					c.highestID = max(c.highestID, id)
				}
			}
		}
		if c.Moves {
			var keys []schema.Constant
			for i := len(c.Assigned) + len(stored); i < len(columns); i++ {
				keys = append(keys, columns[i].Constant(&cells[i]))
			}
			if owner, err = c.Table.SiteOf(keys); errors.Is(err, schema.ErrUnsure) {
				return plan.UnsureKey(c.Table.Key)
			} else if err != nil {
				return err
			}
		}
		if owner == origin.Site {
			c.store(owner, row{verb: updating, rank: rank, identity: origin.Identity}, c.Assigned, cells, watched)
			return nil
		}
		c.delete(origin, rank)
		c.store(owner, row{verb: inserting, rank: rank}, stored, cells[len(c.Assigned):], watched)
		return c.Immobile
	})
}

// apply returns how many rows it has deleted.
func (c *rowChanges) apply() (deleted uint64, err error) {
	var shards []*backend.Shard
	var sources [][]schema.Site // for each of shards, whose changes it gets
	sites := slices.SortedFunc(maps.Keys(c.rows), schema.Site.Compare)
	for i, shard := range c.cluster.Shards {
		if c.Table.Rule.Global {
			i = schema.Home
		}
		if own := slices.DeleteFunc(slices.Clone(sites), func(site schema.Site) bool { return site.Shard != i }); len(own) > 0 {
			shards, sources = append(shards, shard), append(sources, own)
		}
	}
	if shards == nil {
		return 0, nil
	}
	conns, err := c.job.EnterShards(shards, xa.Write)
	if err != nil {
		return 0, err
	}
	exact := backend.Need{Settings: gather.ExactSettings(c.job.Session.Settings), Catalog: c.job.Snapshot.Version}
	for i, conn := range conns {
		for k := 0; err == nil && k < len(sources[i]); k++ {
			var n uint64
			if n, err = c.applyTo(conn, sources[i][k], exact); i == 0 || !c.Table.Rule.Global {
				deleted += n
			}
		}
	}
	if err == nil && !c.Table.Whole() {
		err = raise(c.job, c.cluster, c.Table, c.highestID)
	}
	return deleted, c.job.Tx.Leave(err)
}

// applyClaims is apply for an UPDATE whose rows must not come to equal those of other sites.
func (c *rowChanges) applyClaims() (err error) {
	p := newProbe(c.job, c.Table, c.cluster, c.claims)
	if p.known, err = p.run(); err != nil {
		return err
	}
	if err := p.lock(p.known, shareLock, nil, func(schema.Site, schema.ID, []wire.Value) {}); err != nil {
		return err
	}
	if _, err := c.apply(); err != nil {
		return err
	}
	p.noteOdds()
	if err := p.recheck(); err != nil {
		return err
	}
	duplicate, err := p.findDuplicate()
	return cmp.Or(err, duplicate)
}

// send runs one statement at a site, past the strays in its way.
func (c *rowChanges) send(conn *backend.Conn, site schema.Site, exact backend.Need, rows []row) error {
	errorValues := 0
	for _, r := range rows {
		errorValues += r.errorValues
	}
	store := func() error {
		return gather.Store(conn, exact, c.statement(sqltext.QuoteName(c.Table.NameAt(site)), rows), errorValues)
	}
	if c.Table.Rule.Global {
		return pastBlockers(conn, c.cluster, c.Table, wire.Query{SQL: []byte(anyOf(rows))}, store)
	}
	return confirmDuplicate(conn, c.Table, site, false, pastDuplicates(conn, c.Table, site, c.clashes(rows), store))
}

func (c *rowChanges) applyTo(conn *backend.Conn, site schema.Site, exact backend.Need) (deleted uint64, err error) {
	slices.SortStableFunc(c.rows[site], func(a, b row) int {
		if c.ordered {
			return a.rank - b.rank
		}
		return cmp.Compare(a.verb, b.verb)
	})
	for rest := c.rows[site]; len(rest) > 0; {
		rows := c.batch(rest)
		rest = rest[len(rows):]
		if err := c.send(conn, site, exact, rows); err != nil {
			return 0, err
		}
		switch n := uint64(len(rows)); rows[0].verb {
		case deleting:
			deleted += conn.End.AffectedRows
			if conn.End.AffectedRows != n && !c.Table.Definition.CascadesDeletes() { // which may have deleted some before their turn
				return 0, c.errMissing(conn)
			}
		case updating:
			if parseInfo(conn.End.Info)[0] != n {
				return 0, c.errMissing(conn)
			}
		}
	}
	return deleted, nil
}

func (c *rowChanges) errMissing(conn *backend.Conn) error {
	return wire.Errorf(mysql.ER_KEY_NOT_FOUND, "The statement was undone: shard %s lacks a row of %s that it was to change", conn.Shard.Name, c.Table.Name())
}
