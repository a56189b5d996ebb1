package proxy

import (
	"bytes"
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite"
)

// query runs the statements of a COM_QUERY, up to the first that fails.
func (c *client) query(text []byte) {
	for copied := 0; text != nil; {
		var err error
		if text, err = c.readStatement(text, &copied); err == nil {
			c.session.MoreResults = text != nil
			mark := c.job.Memory.Mark()
			err = c.run(&c.text, c.session.Database, nil, false)
			c.job.Memory.Release(mark)
		}
		c.conclude(err)
		if c.session.MoreResults = false; text == nil || err != nil || c.quits || c.conn.Flush() != nil {
			return
		}
		c.job.Reset()
	}
}

// readStatement reads the first statement of a text, and returns the others. copied is what has been reserved for copies of it.
func (c *client) readStatement(text []byte, copied *int) (rest []byte, err error) {
	if c.multiStatements {
		rest, err = c.text.ReadFirst(text, c.currentDialect())
	} else {
		err = c.text.Read(text, c.currentDialect())
	}
	if err == nil && len(c.text.Markers) > 0 {
		err = sqltext.SyntaxError(text, int(c.text.Markers[0]))
	}
	if err == nil && c.text.Is(0, "LOAD") { // whose file will overwrite the command
		if err := c.job.Memory.Cover(copied, 2*len(text)); err != nil {
			return nil, err
		}
		c.text.Text, rest = bytes.Clone(c.text.Text), bytes.Clone(rest)
	}
	return rest, err
}

// run is the one way of every statement, text or prepared: plan, bind, execute. conclude must follow.
// database is the default one at the time when the statement was written.
func (c *client) run(s *sqltext.Statement, database string, params []wire.Value, prepared bool) error {
	start := backend.Now()
	if err := cmp.Or(c.job.CheckHeld(), c.show(s.Text, start)); err != nil {
		c.quits = true
		c.showIdle()
		return err
	}
	c.job.Tx.Start(start, s.WantsPrimary)
	c.database = database
	err := c.rerouting(func() error {
		p, err := c.plan(s, false)
		if err == nil {
			return c.attemptAfresh(p, s, params, prepared)
		} else if wire.Code(err) == mysql.ER_NO_SUCH_TABLE && s.Is(0, "ALTER", "CREATE", "DROP", "RENAME", "TRUNCATE") {
			return cmp.Or(c.job.Tx.CommitImplicitly(), err) // a server commits before it finds that out
		}
		return err
	})
	c.job.Held.Streak.EndStatement(err)
	end := backend.Now()
	_ = c.show(nil, end) // only an idle session is dismissed
	c.observe(s, end-start, err)
	return err
}

// attempt runs a read or write again if another backend may do better, and nothing has been sent to the client.
func (c *client) attempt(p *plan.Plan, s *sqltext.Statement, params []wire.Value, prepared bool) error {
	j, sequence := &c.job, c.job.Client.Sequence()
	for snapshot, mark := j.Snapshot, j.Memory.Mark(); ; j.Snapshot = snapshot {
		if err := c.bind(p, s, params, prepared); err != nil {
			return err
		}
		err := c.orGathered(c.act)
		switch p.Action.(type) {
		case *plan.Read, *plan.Write, *plan.Insert, *plan.Gather, *plan.Expand:
			metMover := p.Database.Moving && wire.Code(err) == mysql.ER_LOCK_DEADLOCK // perhaps, and one server would have had none
			if (backend.Blame(err) != nil || metMover) && j.Client.Rewind(sequence) && j.Tx.Retry(err) {
				j.Reset()
				j.Memory.Release(mark)
				continue
			}
		}
		return err
	}
}

// plan returns a statement's plan, and gives the job the snapshot that it was made from. See rewrite.Plan for gathered.
func (c *client) plan(s *sqltext.Statement, gathered bool) (*plan.Plan, error) {
	c.job.Snapshot = c.catalog.Current()
	scope := plan.Scope{User: c.session.User, Database: c.database, Mode: s.Dialect.Mode, Gathered: gathered}
	own := &c.job.Held.Own
	if len(own.Temporary) == 0 && own.Locked == nil { // only then are its plans like any session's
		if p := c.job.Snapshot.Plans.Get(scope, s); p != nil {
			c.metrics.planHits.Inc()
			return p, nil
		}
		own = nil
	}
	c.metrics.planMisses.Inc()
	p, err := c.planAnew(s, own, gathered)
	if code := wire.Code(err); code == mysql.ER_NO_SUCH_TABLE || code == mysql.ER_SP_DOES_NOT_EXIST { // it may have been made on the shards directly
		c.catalog.Recheck(c.job.Tx.Context())
		c.job.Snapshot = c.catalog.Current()
		p, err = c.planAnew(s, own, gathered)
	}
	if p != nil && own == nil {
		c.job.Snapshot.Plans.Put(scope, s, p)
	}
	return p, err
}

func (c *client) planAnew(s *sqltext.Statement, own *schema.Own, gathered bool) (*plan.Plan, error) {
	if err := c.job.Memory.Reserve(plan.PlanningBytes(s)); err != nil {
		return nil, err
	}
	catalog, asWritten := c.job.Snapshot.Catalog, c.session
	catalog.Own, asWritten.Database = own, c.database
	return rewrite.Plan(s, &catalog, &asWritten, gathered)
}
