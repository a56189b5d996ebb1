package write

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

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
	vacated   suspects // the ids of the rows that leave each site

	sites     []schema.Site // that get changes
	exact     backend.Need
	deletedAt []uint64 // rows, by site
	deleted   uint64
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
	return &rowChanges{
		Target: t, job: j, cluster: j.Snapshot.Cluster(t.Database), ordered: ordered,
		rows: map[schema.Site][]row{}, vacated: suspects{},
	}
}

// admit precedes the reading of the rows. It refuses a write that may reach more shards than are allowed, and locks a global table.
func (c *rowChanges) admit(g *plan.Gather) error {
	j := c.job
	if !c.Table.Rule.Global {
		j.ShardsFor(&g.Route)
		return j.Tx.CheckSpread(len(j.ShardsOf(&g.Fragments[c.Fragment])))
	}
	conns, err := j.Shards.Enter(c.Database, []schema.Site{{Shard: schema.Home}}, xa.Write)
	if err != nil {
		return err
	}
	return j.Shards.Leave(lockGlobal(conns[0], []string{strings.ToLower(c.Table.Name())}))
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
			owner, err = c.Table.SiteOf(keys)
			if errors.Is(err, schema.ErrUnsure) {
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
		if c.Claims && !watched[0].Null {
			c.vacated[origin.Site] = append(c.vacated[origin.Site], c.Watched[0].ParseID(watched[0].Data))
		}
		c.store(owner, row{verb: inserting, rank: rank}, stored, cells[len(c.Assigned):], watched)
		return c.Immobile
	})
}

// apply sends the changes to the shards.
func (c *rowChanges) apply() error {
	if len(c.rows) == 0 {
		return nil
	}
	c.sortRows()
	c.sites = slices.SortedFunc(maps.Keys(c.rows), schema.Site.Compare)
	if c.Table.Rule.Global {
		c.sites = everyShard(c.Database)
	}
	c.exact = backend.Need{Settings: gather.ExactSettings(c.job.Session.Settings), Catalog: c.job.Snapshot.Version}
	c.deletedAt = make([]uint64, len(c.sites))
	m := mutation{job: c.job, database: c.Database, sites: c.sites, parts: c, order: xa.Once}
	if !c.Table.Whole() {
		m.add(duty{maintain: func([]*backend.Conn) error { return raise(c.job, c.cluster, c.Table, c.highestID) }})
	}
	if c.claims == nil {
		return m.run()
	}
	p := newProbe(c.job, c.Table, c.cluster, c.claims)
	if c.job.Races == 0 && c.keepsIDs() {
		p.known = c.vacated.sorted()
		m.add(duty{maintain: func([]*backend.Conn) error { return p.recheck() }})
		return m.run()
	}
	m.add(duty{check: p.lockSuspects})
	if err := m.run(); err != nil {
		return err
	}
	return p.confirmUnique()
}

// keepsIDs reports whether each row takes along an id that is unique by itself. Only a client that gives one just then can be its rival.
func (c *rowChanges) keepsIDs() bool {
	keys := c.Table.IDKeys()
	return len(keys) == 1 && len(keys[0].Columns) == 1 && !keys[0].Partial && !slices.Contains(c.Assigned, c.Watched[0])
}

func (c *rowChanges) sortRows() {
	for _, rows := range c.rows {
		slices.SortStableFunc(rows, func(a, b row) int {
			if c.ordered {
				return a.rank - b.rank
			}
			return cmp.Compare(a.verb, b.verb)
		})
	}
}

func (c *rowChanges) take(_ *backend.Conn, i int) error {
	if i == 0 || !c.Table.Rule.Global {
		c.deleted += c.deletedAt[i]
	}
	return nil
}

// sendRows runs one statement at a site, past the strays in its way.
func (c *rowChanges) sendRows(conn *backend.Conn, site schema.Site, rows []row) error {
	errorValues := 0
	for _, r := range rows {
		errorValues += r.errorValues
	}
	store := func() error {
		return gather.Store(conn, c.exact, c.statement(sqltext.QuoteName(c.Table.NameAt(site))+c.Partitions, rows), errorValues)
	}
	if c.Table.Rule.Global {
		return pastBlockers(conn, c.cluster, c.Table, wire.Query{SQL: []byte(anyOf(rows))}, store)
	}
	return confirmDuplicate(conn, c.Table, site, false, pastDuplicates(conn, c.Table, site, c.clashes(rows), store))
}

func (c *rowChanges) send(conn *backend.Conn, i int) error {
	site := c.sites[i]
	if c.Table.Rule.Global {
		site.Shard = schema.Home
	}
	for rest := c.rows[site]; len(rest) > 0; {
		rows := c.batch(rest)
		rest = rest[len(rows):]
		if err := c.sendRows(conn, site, rows); err != nil {
			return err
		}
		switch n := uint64(len(rows)); rows[0].verb {
		case deleting:
			c.deletedAt[i] += conn.End.AffectedRows
			if conn.End.AffectedRows != n && !c.Table.Definition.CascadesDeletes() { // which may have deleted some before their turn
				return c.errMissing(conn)
			}
		case updating:
			if parseInfo(conn.End.Info)[0] != n {
				return c.errMissing(conn)
			}
		}
	}
	return nil
}

func (c *rowChanges) errMissing(conn *backend.Conn) error {
	return wire.Errorf(mysql.ER_KEY_NOT_FOUND, "The statement was undone: shard %s lacks a row of %s that it was to change", conn.Shard.Name, c.Table.Name())
}
