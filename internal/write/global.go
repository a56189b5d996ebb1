package write

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// copies are the parts of a write to a global table: one query, for every shard. The client hears what the home shard says.
type copies struct {
	job     *job.Job
	query   wire.Query
	changed []uint64 // rows, by shard

	// Unless it is nil, around makes each call of send.
	around func(conn *backend.Conn, shard int, send func() error) error
}

// toEveryCopy makes the mutation one of global tables.
func (m *mutation) toEveryCopy(tables []string, c *copies) {
	m.global, m.parts, m.sites = tables, c, everyShard(m.database)
	c.changed = make([]uint64, len(m.sites))
}

func everyShard(d *schema.Database) (sites []schema.Site) {
	for shard := range d.Shards {
		sites = append(sites, schema.Site{Shard: shard})
	}
	return sites
}

// lockGlobal takes the writers' locks of some global tables, which give every copy the writes in the same order.
func lockGlobal(home *backend.Conn, tables []string) error {
	names := slices.Clone(tables)
	for i, name := range names {
		names[i] = "(" + sqltext.QuoteBytes([]byte(name)) + ")"
	}
	return home.Exec("INSERT INTO " + catalog.LockTable + " VALUES " + strings.Join(names, ", ") + " ON DUPLICATE KEY UPDATE name = name")
}

func (c *copies) wrap(conn *backend.Conn, shard int, send func() error) error {
	if c.around == nil {
		return send()
	}
	return c.around(conn, shard, send)
}

func (c *copies) relay(conn *backend.Conn) error {
	return c.wrap(conn, schema.Home, func() error { return c.job.Relay(conn, c.query) })
}

func (c *copies) send(conn *backend.Conn, shard int) error {
	return c.wrap(conn, shard, func() error {
		if shard == schema.Home { // which is never recalled, and is the only part that touches the job
			return c.job.Relay(conn, c.query)
		}
		conn.HasInsertID = true
		if err := conn.Send(c.query); err != nil {
			return err
		}
		ok, err := conn.Await()
		c.changed[shard] = ok.AffectedRows
		return err
	})
}

func (c *copies) take(conn *backend.Conn, shard int) error {
	here, atHome := c.changed[shard], c.job.AffectedRows
	if shard == schema.Home || here == atHome {
		return nil
	}
	return wire.Errorf(mysql.ER_CRASHED_ON_USAGE,
		"The statement was undone: it changed %d rows of a global table on shard %s, but %d on the home shard, so the copies differ",
		here, conn.Shard.Name, atHome)
}

// lockGlobalFirst is lockGlobal as a step by itself, for a write that reads rows before it changes any.
func lockGlobalFirst(j *job.Job, d *schema.Database, t *schema.Table) error {
	conns, err := j.Shards.Enter(d, []schema.Site{{Shard: schema.Home}}, xa.Write)
	if err != nil {
		return err
	}
	return j.Shards.Leave(lockGlobal(conns[0], []string{strings.ToLower(t.Name())}))
}
