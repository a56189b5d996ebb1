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

// An intentLog is the intents and notices that one change has stored or taken over.
type intentLog struct {
	*progress
	job    *job.Job
	shards shardConns

	maker     string            // the change's name in intents
	notices   map[string]string // the table, by maker
	isWatched bool              // the proxies may have some table among the changing ones for its sake
	stored    []pledge
	inherited map[string]*catalog.Intent // of interrupted changes, by table
}

// shared returns the intents of all changes in the cluster.
func (l *intentLog) shared() catalog.Intents { return l.job.Cluster().Intents() }

// pledgeFor returns the intent of the running statement for a table.
func (l *intentLog) pledgeFor(verb string, table *schema.Table) pledge {
	intent := &catalog.Intent{Table: strings.ToLower(table.Name()), Maker: l.maker, Verb: verb, Statement: l.job.Statement.Source(l.job.Statement.All())}
	return pledge{intent, table.Holders}
}

// notify has the proxies watch tables whose gates are closed, and returns by when all do.
func (l *intentLog) notify(tables []string) (heard time.Time, err error) {
	for _, table := range tables {
		maker := rand.Text() // a new one each time, since a proxy may be about to remove the last as stale
		l.notices[maker], l.isWatched = table, true
		err = l.shared().Notify(table, maker)
		if err != nil {
			return heard, err
		}
		heard = time.Now().Add(catalog.NoticeTime)
	}
	return heard, nil
}

func (l *intentLog) withdrawNotices() {
	for maker, table := range l.notices {
		l.shared().RemoveNotice(table, maker)
	}
	clear(l.notices)
}

// pledged does work under intents, which it leaves standing if that may have stopped halfway. The tables' gates must be shut.
func (l *intentLog) pledged(pledges []pledge, work func() error) error {
	err := l.store(pledges)
	if err == nil {
		err = work()
	}
	return l.settle(err)
}

// store stores intents, in the place of any that the change is to complete.
func (l *intentLog) store(pledges []pledge) error {
	l.isWatched = true
	err := checkReady(l.job, l.shards)
	for _, p := range pledges {
		if err == nil {
			l.stored = append(l.stored, p)
			err = l.shared().Store(p.holders, p.Intent)
		}
		if err == nil && l.inherited[p.Table] != nil {
			err = l.shared().Supersede(p.holders, p.Intent)
		}
	}
	return err
}

// settle removes the stored intents if the outcome is that all shards have the change, or none.
func (l *intentLog) settle(outcome error) error {
	stored := l.stored
	l.stored = nil
	for _, p := range stored {
		if outcome != nil && (l.isCommitted || l.isInDoubt || l.inherited[p.Table] != nil) {
			l.abandon()
			continue
		}
		err := removeIntent(l.job, p)
		if err != nil {
			l.abandon()
		}
		outcome = cmp.Or(outcome, err)
	}
	return outcome
}

// abandon ends the session's LOCK TABLES, under which its statements would look at no gate. Its next one says so.
func (l *intentLog) abandon() {
	for _, conn := range l.job.Held.Lockers {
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

// removeInherited removes the intents of tables that are gone.
func (l *intentLog) removeInherited(tables []*schema.Table) (err error) {
	for _, t := range tables {
		if intent := l.inherited[strings.ToLower(t.Name())]; intent != nil && err == nil {
			l.isWatched = true
			err = removeIntent(l.job, pledge{intent, t.Holders})
		}
	}
	return err
}
