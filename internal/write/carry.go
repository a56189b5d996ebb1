package write

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/enforce"
	"shardgate/internal/gather"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

var noForeignKeyChecks = map[string]string{"foreign_key_checks": "0"}

// A carrier changes rows that the client's statement does not name, and has locked. It is an enforce.Writer.
type carrier struct {
	job      *job.Job
	database *schema.Database
}

// eachPart is the parts of a mutation whose replies say nothing.
type eachPart func(conn *backend.Conn, i int) error

func (f eachPart) send(conn *backend.Conn, i int) error { return f(conn, i) }
func (eachPart) take(*backend.Conn, int) error          { return nil }

// at does some work at each of some sites of a table, or on every copy of a global one.
func (c *carrier) at(t *schema.Table, sites []schema.Site, work func(conn *backend.Conn, site schema.Site) error) error {
	c.job.Touch(c.database, t)
	m := mutation{job: c.job, database: c.database, sites: sites, order: xa.Once}
	if t.Rule.Global {
		m.global, m.sites, m.order = []string{strings.ToLower(t.Name())}, everyShard(c.database), xa.LockOrder
	}
	m.parts = eachPart(func(conn *backend.Conn, i int) error { return work(conn, m.sites[i]) })
	return m.run()
}

// store runs a statement of exact literals, past any strays.
func (c *carrier) store(conn *backend.Conn, t *schema.Table, site schema.Site, sql string, errorValues int) error {
	exact := backend.Need{Settings: gather.ExactSettings(c.job.Session.Settings).With(noForeignKeyChecks), Catalog: c.job.Snapshot.Version}
	return pastDuplicates(conn, t, site, wire.Query{}, func() error { return gather.Store(conn, exact, sql, errorValues) })
}

func (c *carrier) Run(t *schema.Table, queries []enforce.Query, statement func(table string, i int) string) error {
	bySite := map[schema.Site][]int{}
	for i, q := range queries {
		bySite[q.Site] = append(bySite[q.Site], i)
	}
	return c.at(t, slices.SortedFunc(maps.Keys(bySite), schema.Site.Compare), func(conn *backend.Conn, site schema.Site) error {
		if t.Rule.Global {
			site.Shard = schema.Home
		}
		for _, i := range bySite[site] {
			sql := statement(sqltext.QuoteName(t.NameAt(site)), i) + " WHERE (" + queries[i].Condition + ") AND " + t.NotStray(site, "")
			if err := c.store(conn, t, site, sql, 0); err != nil {
				return err
			}
		}
		return nil
	})
}

// Move looks for the rows' ids before and after, since a client that gives one meanwhile may have missed the row at both sites.
func (c *carrier) Move(t *schema.Table, from enforce.Query, to schema.Site, parts schema.Parts, cells []wire.Value) error {
	defer c.job.Session.Override(noForeignKeyChecks)()
	rows, ids, err := c.take(t, from.Site, match{condition: wire.Query{SQL: []byte(from.Condition)}})
	if err != nil {
		return err
	}
	for i, p := range parts {
		for _, r := range rows {
			r.values[slices.Index(t.Definition.StoredColumns(), p.Column)] = p.Literal(cells[i])
		}
	}
	if t.IDKeys() == nil {
		return c.put(t, to, rows)
	}
	p := newProbe(c.job, t, c.job.Snapshot.Cluster(c.database), claimsAt(to, ids))
	if p.known, err = p.run(); err != nil {
		return err
	}
	if err := c.put(t, to, rows); err != nil {
		return err
	}
	return p.recheck()
}

// take deletes some rows of a site, and returns them with their ids.
func (c *carrier) take(t *schema.Table, site schema.Site, m match) (rows []row, ids []schema.ID, err error) {
	columns := t.Definition.StoredColumns()
	exports := make([]string, len(columns))
	for i, column := range columns {
		exports[i] = column.Export(sqltext.QuoteName(column.Name), false)
	}
	var taken backend.Result
	err = c.at(t, []schema.Site{site}, func(conn *backend.Conn, _ schema.Site) (err error) {
		taken, err = conn.Fetch(selectRows(t, strings.Join(exports, ", "), site, m, allRows+" "+exclusiveLock))
		if err == nil {
			_, err = conn.Fetch(deleteRows(t, site, m))
		}
		return err
	})
	for _, cells := range taken.Rows {
		for i, column := range columns {
			err = cmp.Or(err, column.CheckExported(&cells[i]))
			if column.AutoIncrement && !cells[i].Null {
				ids = append(ids, column.ParseID(cells[i].Data))
			}
		}
		rows = append(rows, row{verb: inserting})
		rows[len(rows)-1].setValues(columns, cells)
	}
	return rows, ids, err
}

// put stores rows that take has returned.
func (c *carrier) put(t *schema.Table, site schema.Site, rows []row) error {
	return c.at(t, []schema.Site{site}, func(conn *backend.Conn, _ schema.Site) error {
		for rest := rows; len(rest) > 0; {
			some := firstBatch(rest, func(row) bool { return false })
			rest = rest[len(some):]
			if err := c.store(conn, t, site, insertOf(sqltext.QuoteName(t.NameAt(site)), t.Definition.StoredColumns(), some), countErrorValues(some)); err != nil {
				return err
			}
		}
		return nil
	})
}

func claimsAt(site schema.Site, ids []schema.ID) []plan.Claim {
	claims := make([]plan.Claim, len(ids))
	for i, id := range ids {
		claims[i] = plan.Claim{ID: id, Site: site}
	}
	return claims
}
