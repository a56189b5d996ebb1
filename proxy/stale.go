package proxy

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxReplans lets a statement outlast changes to a few shards in quick succession.
const maxReplans = 4

// attemptAfresh is attempt, with a new plan if the statement has run into a change made behind the proxy's back.
func (c *client) attemptAfresh(p *plan.Plan, s *sqltext.Statement, params []wire.Value, prepared bool) error {
	j, sequence := &c.job, c.job.Client.Sequence()
	for replans := 0; ; replans++ {
		planned := j.Snapshot
		err := c.attempt(p, s, params, prepared)
		if err == nil || replans == maxReplans || !c.mayBeStale(p, err) {
			return err
		}
		if wire.Code(err) != mysql.ER_BAD_FIELD_ERROR {
			c.catalog.Recheck(c.job.Tx.Context())
		} else if restsOnColumns(j.Plan, s) { // which may have taken the place of p
			c.catalog.Doubt(c.job.Tx.Context(), p)
		}
		// A server says 1412 of a snapshot that is older than the table, and a statement's own is opened anew.
		newSnapshot := wire.Code(err) == mysql.ER_TABLE_DEF_CHANGED && !c.session.InTransaction
		if c.catalog.Current() == planned && !newSnapshot || !j.Client.Rewind(sequence) {
			return err
		}
		j.Reset()
		if p, err = c.plan(s, false); err != nil {
			return err
		}
	}
}

// unlessUneven drops a shard's complaint about the width of an INSERT that it was asked to describe,
// if the shards' columns differ. When it runs, they are given a list of columns.
func (c *client) unlessUneven(err error) error {
	insert, ok := c.job.Plan.Action.(*plan.Insert)
	if !ok || !insert.Unlisted || wire.Code(err) != mysql.ER_WRONG_VALUE_COUNT_ON_ROW {
		return err
	}
	c.catalog.Recheck(c.job.Tx.Context())
	if d := c.catalog.Current().Database(c.job.Plan.Database.Name); d != nil && d.Table(insert.Table.Name()).Definition.IsUneven() {
		return nil
	}
	return err
}

// mayBeStale reports whether a statement has failed, with no effect, in a way that the catalog's columns can cause.
func (c *client) mayBeStale(p *plan.Plan, err error) bool {
	code := wire.Code(err)
	switch p.Action.(type) {
	case *plan.Insert:
		return code == mysql.ER_WRONG_VALUE_COUNT_ON_ROW
	case *plan.Read, *plan.Write, *plan.Gather, *plan.Expand:
		usesColumns := c.job.ShardCount > 1 || p.Splits != nil || p.Width != 0
		ofColumns := code == mysql.ER_TABLE_DEF_CHANGED || code == mysql.ER_BAD_FIELD_ERROR || code == mysql.ER_WRONG_NUMBER_OF_COLUMNS_IN_SELECT
		return p.Leaves == nil && usesColumns && ofColumns
	}
	return false
}

// restsOnColumns reports whether a plan may name columns that it has from the catalog. If not, an unknown one is the client's own mistake.
func restsOnColumns(p *plan.Plan, s *sqltext.Statement) bool {
	switch p.Action.(type) {
	case *plan.Gather, *plan.Expand:
		return true
	}
	for i := range s.Tokens {
		if s.Is(i, "NATURAL", "TABLE") || s.Is(i, "*") && !s.Is(i-1, "(") {
			return true
		}
	}
	return false
}
