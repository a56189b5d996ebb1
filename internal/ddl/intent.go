package ddl

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// This file keeps a [catalog.Intent] on the shards for as long as they may disagree about a table.

// errSuperseded stops a change that was frozen or cut off for so long that others may be using its table again.
var errSuperseded = wire.Errorf(mysql.ER_QUERY_INTERRUPTED, "The statement lost its connections to the shards, and another has taken over its change")

// A pledge is an intent, and the shards that hold its table.
type pledge struct {
	*catalog.Intent
	holders schema.ShardSet
}

func (c *change) intents() catalog.Intents { return c.Cluster().Intents() }

// pledgeFor returns the intent of the running statement for a table.
func (c *change) pledgeFor(verb string, table *schema.Table) pledge {
	intent := &catalog.Intent{Table: strings.ToLower(table.Name()), Maker: c.maker, Verb: verb, Statement: c.Statement.Source(c.Statement.All())}
	return pledge{intent, table.Holders}
}

// notify has the proxies watch tables whose gates are closed, and returns by when all do.
func (c *change) notify(tables []string) (heard time.Time, err error) {
	for _, table := range tables {
		maker := rand.Text() // a new one each time, since a proxy may be about to remove the last as stale
		c.notices[maker], c.isWatched = table, true
		err = c.intents().Notify(table, maker)
		if err != nil {
			return heard, err
		}
		heard = time.Now().Add(catalog.NoticeTime)
	}
	return heard, nil
}

func (c *change) withdrawNotices() {
	for maker, table := range c.notices {
		c.intents().RemoveNotice(table, maker)
	}
	clear(c.notices)
}

// pledged does work under intents, which it leaves standing if that may have stopped halfway. The tables' gates must be shut.
func (c *change) pledged(pledges []pledge, work func() error) error {
	err := c.store(pledges)
	if err == nil {
		err = work()
	}
	return c.settle(err)
}

// store stores intents, in the place of any that the change is to complete.
func (c *change) store(pledges []pledge) error {
	c.isWatched = true
	err := c.checkReady()
	for _, p := range pledges {
		if err == nil {
			c.stored = append(c.stored, p)
			err = c.intents().Store(p.holders, p.Intent)
		}
		if err == nil && c.inherited[p.Table] != nil {
			err = c.intents().Supersede(p.holders, p.Intent)
		}
	}
	return err
}

// settle removes the stored intents if the outcome is that all shards have the change, or none.
func (c *change) settle(outcome error) error {
	stored := c.stored
	c.stored = nil
	for _, p := range stored {
		if outcome != nil && (c.isCommitted || c.isInDoubt || c.inherited[p.Table] != nil) {
			c.abandon()
			continue
		}
		err := removeIntent(c.Job, p)
		if err != nil {
			c.abandon()
		}
		outcome = cmp.Or(outcome, err)
	}
	return outcome
}

// abandon ends the session's LOCK TABLES, under which its statements would look at no gate. Its next one says so.
func (c *change) abandon() {
	for _, conn := range c.Held.Lockers {
		conn.Close()
	}
}

func removeIntent(j *job.Job, p pledge) error {
	err := persistently(func() error { return j.Cluster().Intents().Remove(p.holders, p.Table, p.Maker) })
	if err == nil {
		return nil
	}
	e := *wire.AsError(err)
	e.Message = fmt.Sprintf("%s. Table %s cannot be used until the statement is run again", e.Message, p.Table)
	return &e
}

// persistently repeats an attempt while a shard is unavailable, up to finishTimeout.
func persistently(attempt func() error) error {
	start := time.Now()
	err := attempt()
	for ; backend.Blame(err) != nil && time.Since(start) < finishTimeout; err = attempt() {
		time.Sleep(lockPause)
	}
	return err
}

// checkStanding fails if another statement has taken over from the maker of some intents.
func checkStanding(j *job.Job, pledges ...pledge) error {
	for _, p := range pledges {
		intent, err := j.Cluster().Intents().FindOf(context.Background(), p.Table, p.Maker)
		if intent == nil {
			return cmp.Or(err, error(errSuperseded))
		}
	}
	return nil
}
