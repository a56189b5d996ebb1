package ddl

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// controlTimeout bounds what DDL and table locks do on control connections.
const controlTimeout = time.Minute

// A change is DDL while it runs.
type change struct {
	*job.Job
	shards []*shardConn // with the home shard first, if there are several

	started     time.Time
	patience    time.Duration   // with locks
	checksKeys  bool            // foreign_key_checks
	gates       []string        // that it may have closed
	replacement []*backend.Conn // for connections that have been lost

	done        []step
	hasTurn     bool
	isCommitted bool      // some table has a change that cannot be undone
	givesUp     time.Time // on a shard that fails after that; zero until one does
	isInDoubt   bool      // a shard that is lost may have it

	maker     string            // the change's name in intents
	notices   map[string]string // the table, by maker
	isWatched bool              // the proxies may have some table among the changing ones for its sake
	stored    []pledge
	inherited map[string]*catalog.Intent // of interrupted changes, by table
	variables map[string]string          // of the session whose change it completes
}

// A shardConn is the connection on which DDL or LOCK TABLES works on a shard.
type shardConn struct {
	*backend.Conn
	number   int
	locks    []string // the items of LOCK TABLES that hold its tables
	isLocked bool
}

// A scope is the shards that a change needs.
type scope struct {
	shards    schema.ShardSet
	takesTurn bool // even if that is one shard
}

// add includes a table. One that is not whole has a gate and may get an intent, which only the change whose turn it is may touch.
func (s *scope) add(table *schema.Table) {
	s.shards.Unite(&table.Holders)
	s.takesTurn = s.takesTurn || !table.Whole()
}

func scopeOf(table *schema.Table) (s scope) {
	s.add(table)
	return s
}

// changeSchema commits, as DDL does, and calls apply with connections to the shards. Changes
// to several shards take turns across the cluster, so that all shards get them in one order.
func changeSchema(j *job.Job, s scope, wait *time.Duration, apply func(*change) error) error {
	err := j.Tx.CommitImplicitly()
	if err != nil {
		return err
	}
	takesTurn := s.takesTurn || s.shards.Len() > 1 || len(j.Plan.Database.Shards) == 1
	if takesTurn {
		s.shards.Add(schema.Home)
	}
	numbers := s.shards.Append(nil)
	conns, err := j.Enter(numbers, xa.Define)
	if err != nil {
		return err
	}
	c := &change{Job: j, started: time.Now(), maker: rand.Text(), notices: map[string]string{}, inherited: map[string]*catalog.Intent{}}
	for i, conn := range conns {
		c.shards = append(c.shards, &shardConn{Conn: conn, number: numbers[i]})
	}
	err = c.readSession(wait)
	if err == nil && takesTurn {
		err = c.inTurn(apply)
	} else if err == nil {
		err = apply(c)
	}
	for _, conn := range c.replacement {
		conn.Release()
	}
	err = j.Tx.Leave(err)
	if c.done == nil && !c.isWatched {
		return err
	}
	if unheard := announce(j); unheard != nil {
		c.warn(fmt.Sprintf("Other proxies may take some seconds to see this change: %v", unheard))
	}
	return err
}

// announce has every proxy read the catalog again.
func announce(j *job.Job) error {
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	return j.Cluster().Announce(ctx)
}

// readSession asks a server for the variables that the session may have left at their defaults.
func (c *change) readSession(wait *time.Duration) error {
	result, err := c.shards[0].Fetch(wire.Query{SQL: []byte("SELECT @@lock_wait_timeout, @@foreign_key_checks + 0 LIMIT 1")})
	if err != nil {
		return err
	}
	_, seconds := result.Rows[0][0].Integer()
	_, checks := result.Rows[0][1].Integer()
	c.patience, c.checksKeys = time.Duration(seconds)*time.Second, checks != 0
	if wait != nil {
		c.patience = *wait
	}
	return nil
}

func (c *change) warn(message string) {
	c.Diagnostics.Add(session.Condition{Level: "Warning", Code: mysql.ER_NOT_SUPPORTED_YET, Message: message})
}

// ownVariables let the proxy's SQL name any column and copy any row unchanged, and keep it from waiting long for a lock.
func ownVariables(d sqltext.Dialect) map[string]string {
	variables := map[string]string{
		"character_set_client": "'utf8mb4'", "character_set_results": "'utf8mb4'", "collation_connection": "'utf8mb4_general_ci'",
		"sql_mode": "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'", "sql_quote_show_create": "1", "sql_big_selects": "1",
		"lock_wait_timeout": "1", "innodb_lock_wait_timeout": "1",
	}
	if d.MariaDB {
		variables["check_constraint_checks"], variables["max_statement_time"] = "0", "0"
	} else {
		variables["max_execution_time"] = "0"
	}
	return variables
}

// adapt gives a connection the session's variables, with some changes.
func (c *change) adapt(on *shardConn, changes map[string]string) error {
	settings := c.Session.Settings.With(changes)
	if slices.Contains(c.replacement, on.Conn) && !c.Now().IsZero() && !settings.Has("timestamp") { // which Enter has given the others
		settings = settings.With(map[string]string{"timestamp": session.Timestamp(c.Now())})
	}
	return on.Adapt(backend.Need{Settings: settings, FoundRows: c.Session.FoundRows, Catalog: c.Snapshot.Version})
}

// asClient readies a connection for the client's SQL, which then waits for a lock no longer than given.
func (c *change) asClient(on *shardConn, wait time.Duration) error {
	seconds := strconv.Itoa(max(1, int(wait.Seconds())))
	changes := map[string]string{"lock_wait_timeout": seconds, "innodb_lock_wait_timeout": seconds}
	maps.Copy(changes, c.variables)
	changes["sql_quote_show_create"] = "1" // by which a server writes out the text of a view
	if c.Statement.Dialect.MariaDB && c.isCommitted {
		changes["max_statement_time"] = "0"
	}
	return c.adapt(on, changes)
}

// ask runs SQL of the proxy's own, and returns its rows as text.
func (c *change) ask(on *shardConn, sql string) (rows [][]string, err error) {
	err = c.adapt(on, ownVariables(c.Statement.Dialect))
	if err != nil {
		return nil, err
	}
	return textRows(on.Conn, sql)
}

// exec is ask for SQL without a result.
func (c *change) exec(on *shardConn, sql string) error {
	_, err := c.ask(on, sql)
	return err
}

func textRows(conn *backend.Conn, sql string) (rows [][]string, err error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte(sql)})
	for _, cells := range result.Rows {
		row := make([]string, len(cells))
		for i, cell := range cells {
			row[i] = string(cell.Data)
		}
		rows = append(rows, row)
	}
	return rows, err
}

// allRows ends a query that the session's sql_select_limit must not cut short.
const allRows = " LIMIT " + sqltext.NoLimit

// cloned returns a query that outlasts the making of the next.
func cloned(q wire.Query) wire.Query {
	q.SQL, q.Params = slices.Clone(q.SQL), slices.Clone(q.Params)
	return q
}
