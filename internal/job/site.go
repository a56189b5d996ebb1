package job

import (
	"bytes"
	"slices"
	"sync"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// QueryOn is Query for the shard of a connection, which may be whichever Enter has picked.
func (j *Job) QueryOn(conn *backend.Conn, t plan.Template) wire.Query {
	if j.Plan.Splits == nil { // then it is the same on all
		return j.Query(t, schema.Home)
	}
	return j.Query(t, max(0, slices.Index(j.Cluster().Shards, conn.Shard)))
}

// queryCopies lets the goroutines of a FanOut share the Binding.
type queryCopies struct {
	mu   sync.Mutex
	last []byte // which the next shares if it is the same, as a large one often is
}

// OwnQuery lets the work of a FanOut make a query from the Binding, which is for one goroutine at a time. The result stays valid.
func (j *Job) OwnQuery(build func() wire.Query) wire.Query {
	c := &j.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	q := build()
	switch {
	case bytes.Equal(q.SQL, c.last):
	case bytes.Equal(q.SQL, j.Statement.Text):
		c.last = j.Statement.Text
	default:
		c.last = bytes.Clone(q.SQL)
	}
	q.SQL, q.Params = c.last, slices.Clone(q.Params)
	return q
}

// NameLogically gives a column of a physical table the name of its split table.
func (j *Job) NameLogically(column *wire.Column) {
	for i := 0; j.Plan != nil && i < len(j.Plan.Splits); i++ {
		j.Plan.Splits[i].NameLogically(column)
	}
}

// LogicalOutcome does the same for the statement's error and warnings. Through a foreign key, they may name any table.
func (j *Job) LogicalOutcome(err error) error {
	if err == nil && j.Diagnostics.Count == 0 {
		return nil
	}
	switch j.Plan.Action.(type) {
	case *plan.Choose, *plan.Mutate, *plan.Gather, *plan.Define, *plan.Drop, *plan.LockTables, *plan.Call:
	default: // no server has spoken, or an operator is to hear of physical tables
		return err
	}
	for _, d := range j.Snapshot.Databases {
		if d.Splits == nil || d != j.Plan.Database && j.Plan.Splits == nil {
			continue
		}
		for i := range j.Diagnostics.Conditions {
			c := &j.Diagnostics.Conditions[i]
			c.Message = d.LogicalMessage(c.Code, c.Message)
		}
		if e, ok := err.(*wire.Error); ok { //nolint:errorlint // one that is wrapped is no server's
			err = &wire.Error{Code: e.Code, State: e.State, Message: d.LogicalMessage(e.Code, e.Message)}
		}
	}
	return err
}
