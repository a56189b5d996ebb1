package ddl

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// controlTimeout bounds what DDL and table locks do on control connections.
const controlTimeout = time.Minute

// A change is DDL while it runs. Its parts share its job, its connections and its progress.
type change struct {
	*job.Job
	*progress
	shards     shardConns // with the home shard first, if there are several
	checksKeys bool       // foreign_key_checks
	needsBuild bool       // it leaves its table a global index that is not ready

	wait    *waiter
	intents *intentLog
	hold    *holder
	steps   *runner
}

// progress is how far a change has come.
type progress struct {
	done        []step
	isCommitted bool // some table has a change that cannot be undone
	isInDoubt   bool // a shard that is lost may have it
}

func newChange(j *job.Job, shards shardConns) *change {
	p := &progress{}
	wait := &waiter{progress: p, job: j, shards: shards, started: time.Now()}
	intents := &intentLog{progress: p, job: j, shards: shards, maker: rand.Text(), notices: map[string]string{}, inherited: map[string]*catalog.Intent{}}
	hold := &holder{job: j, shards: shards, wait: wait, intents: intents}
	steps := &runner{progress: p, job: j, shards: shards, wait: wait, intents: intents, hold: hold}
	return &change{Job: j, progress: p, shards: shards, wait: wait, intents: intents, hold: hold, steps: steps}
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
	var shards shardConns
	for i, conn := range conns {
		shards = append(shards, &shardConn{Conn: conn, job: j, number: numbers[i]})
	}
	c := newChange(j, shards)
	err = c.readSession(wait)
	if err == nil && takesTurn {
		err = c.wait.inTurn(func() error { return apply(c) })
	} else if err == nil {
		err = apply(c)
	}
	shards.releaseReplacements()
	err = j.Tx.Leave(err)
	if c.done != nil || c.intents.isWatched {
		c.announce()
	}
	return err
}

// announce warns if the other proxies could not be told of the change.
func (c *change) announce() {
	if err := announce(c.Job); err != nil {
		c.warn(fmt.Sprintf("Other proxies may take some seconds to see this change: %v", err))
	}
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
	c.wait.patience, c.checksKeys = time.Duration(seconds)*time.Second, checks != 0
	if wait != nil {
		c.wait.patience = *wait
	}
	return nil
}

func (c *change) warn(message string) {
	c.Diagnostics.Add(session.Condition{Level: "Warning", Code: mysql.ER_NOT_SUPPORTED_YET, Message: message})
}

// cloned returns a query that outlasts the making of the next.
func cloned(q wire.Query) wire.Query {
	q.SQL, q.Params = slices.Clone(q.SQL), slices.Clone(q.Params)
	return q
}
