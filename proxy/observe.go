package proxy

import (
	"time"

	"shardgate/internal/shapes"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const (
	slowLinesPerSecond = 100
	maxLoggedBytes     = 4 << 10
)

// observe counts a statement that has ended, and logs it if it was slow.
func (c *client) observe(s *sqltext.Statement, database string, took time.Duration, err error) {
	j, m := &c.job, c.metrics
	run := shapes.Run{Kind: c.kind(), Shards: j.ShardCount, Took: took, Failed: err != nil}
	if run.Failed {
		run.Catalog = &c.catalog.Current().Catalog
	}
	m.durations[run.Kind].Observe(took.Seconds())
	c.shapes.Add(database, s, run)
	if j.ShardCount > 1 || j.Gathered {
		m.mergedRows.Add(float64(j.MergedRows))
		m.gatheredRows.Add(float64(j.GatheredRows))
	}
	if err != nil {
		m.failed.Add(1)
		m.errors.WithLabelValues(causeOf(err)).Inc()
	}
	if threshold := c.config.Log.SlowThreshold; threshold == 0 || took < threshold {
		return
	}
	m.slow.Inc()
	if !c.slowLines.Allow() {
		return
	}
	text := run.Text(s)
	if c.config.Log.Literals && !shapes.MayHavePassword(s) {
		text = string(s.Text[:min(len(s.Text), maxLoggedBytes)])
	}
	c.log.Info("slow statement", "seconds", took.Seconds(), "session", c.id, "user", c.session.User.Name, "database", database,
		"plan", run.Kind.String(), "shards", j.ShardCount, "rows", j.Sent+j.AffectedRows, "error", wire.Code(err), "statement", text)
}

func (c *client) kind() shapes.Kind {
	switch j := &c.job; {
	case j.Gathered:
		return shapes.Gather
	case j.ShardCount == 0:
		return shapes.Local
	case j.ShardCount == 1:
		return shapes.Direct
	case j.MergedRows > 0 || j.Statement.Is(0, "SELECT", "WITH", "(", "START", "EXPLAIN", "DESCRIBE", "DESC"):
		return shapes.Merge
	}
	return shapes.Write
}
