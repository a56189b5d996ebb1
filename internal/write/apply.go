package write

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/enforce"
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
	job              *job.Job
	cluster          *catalog.Cluster
	ordered          bool
	deletes, ignores bool
	edits            []edit
	highestID        uint64

	// Of the edits that are being applied.
	rows      map[schema.Site][]row
	claims    []plan.Claim
	vacated   suspects      // the ids of the rows that leave each site
	sites     []schema.Site // that get changes
	exact     backend.Need
	deletedAt []uint64 // rows, by site
}

// An edit is what happens to one row.
type edit struct {
	origin gather.Origin
	rank   int
	stored *row // nil if it is deleted
	owner  schema.Site
	id     *schema.ID   // if it claims one
	old    *enforce.Row // only for applyKept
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

func newRowChanges(j *job.Job, t *plan.Target, change *plan.Change) *rowChanges {
	return &rowChanges{Target: t, job: j, cluster: j.Snapshot.Cluster(t.Database), ordered: change.Ordered, deletes: change.Deletes, ignores: change.Ignores}
}

// admit precedes the reading of the rows. It refuses a write that may reach more shards than are allowed, and locks a global table.
func (c *rowChanges) admit(g *plan.Gather) error {
	j := c.job
	if !c.Table.Rule.Global {
		j.ShardsFor(&g.Route)
		return j.Tx.CheckSpread(len(j.ShardsOf(&g.Fragments[c.Fragment])))
	}
	return lockGlobalFirst(j, c.Database, c.Table)
}

// store notes a row that gets the exported values of some columns, and has those of the Watched ones.
func (c *rowChanges) store(d edit, r row, columns []*schema.Column, cells, watched []wire.Value) {
	r.setValues(columns, cells)
	for i, column := range c.Watched {
		r.watched = append(r.watched, string(column.Literal(nil, &watched[i])))
	}
	if c.Claims && !watched[0].Null {
		d.id = new(c.Watched[0].ParseID(watched[0].Data))
	}
	d.stored = &r
	c.edits = append(c.edits, d)
}

// divide gives each site its share of some edits.
func (c *rowChanges) divide(edits []edit) {
	c.rows, c.claims, c.vacated = map[schema.Site][]row{}, nil, suspects{}
	for _, d := range edits {
		from, leaves := d.origin.Site, d.stored == nil || d.owner != d.origin.Site
		if leaves {
			c.rows[from] = append(c.rows[from], row{verb: deleting, rank: d.rank, identity: d.origin.Identity})
		}
		if d.stored != nil {
			c.rows[d.owner] = append(c.rows[d.owner], *d.stored)
		}
		if d.id != nil {
			c.claims = append(c.claims, plan.Claim{ID: *d.id, Site: d.owner})
		}
		if d.id != nil && leaves {
			c.vacated[from] = append(c.vacated[from], *d.id)
		}
	}
}

func (c *rowChanges) readUpdated(r *gather.Run, ranks map[uint64]int) error {
	columns, stored := c.Assigned, c.Table.Definition.StoredColumns()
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
		d := edit{origin: origin, rank: rank, owner: owner}
		if owner == origin.Site {
			c.store(d, row{verb: updating, rank: rank, identity: origin.Identity}, c.Assigned, cells, watched)
			return nil
		}
		c.store(d, row{verb: inserting, rank: rank}, stored, cells[len(c.Assigned):], watched)
		return c.Immobile
	})
}

// apply sends some of the edits to the shards.
func (c *rowChanges) apply(edits []edit) error {
	if len(edits) == 0 {
		return nil
	}
	c.divide(edits)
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
	if c.deletes && (i == 0 || !c.Table.Rule.Global) {
		c.job.AffectedRows += c.deletedAt[i]
	}
	return nil
}

// sendRows runs one statement at a site, past the strays in its way.
func (c *rowChanges) sendRows(conn *backend.Conn, site schema.Site, rows []row) error {
	errorValues := countErrorValues(rows)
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
		rows := firstBatch(rest, c.goesAlone)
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
