package job

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"shardgate/internal/backend"
)

// Trace is what EXPLAIN ROUTE ANALYZE learns while a statement runs. Operators only name their steps: the connections
// report their own traffic, which goes to the innermost step that is open.
type Trace struct {
	mu    sync.Mutex
	Steps []*Step // in the order of their first queries, or else of their beginnings
	open  []*Step
	since time.Time // when the innermost last changed
}

// Step is a stretch of a traced statement, without the steps inside it.
type Step struct {
	Name    string
	Shards  []*backend.Shard // that were asked
	SQL     string           // of its first query
	Queries int
	Rows    uint64 // read or changed
	Bytes   int    // sent and received
	Time    time.Duration
}

const maxStepSQL = 4 << 10

// Tracing reports whether steps are noted. Ask before making a name that costs anything.
func (j *Job) Tracing() bool { return j.Trace != nil }

// Step begins a step, which lasts until done is called. Steps nest. Only the session's goroutine may call either.
func (j *Job) Step(name string) (done func()) {
	if j.Trace == nil {
		return func() {}
	}
	return j.Trace.begin(name)
}

// StepFor is Step for queries that name what clients must not see. sql is shown in their place.
func (j *Job) StepFor(name, sql string) (done func()) {
	done = j.Step(name)
	if j.Trace != nil {
		j.Trace.innermost().SQL = sql[:min(len(sql), maxStepSQL)]
	}
	return done
}

// Probe runs a query about some shards on one of their server's side connections. Any goroutine may call it.
func (j *Job) Probe(ctx context.Context, pool backend.Querier, shards []*backend.Shard, sql string, use func(row []string)) error {
	t := j.Trace
	if t == nil {
		return backend.EachRow(ctx, pool, sql, nil, use)
	}
	t.asked(nil, shards...) // it names their databases
	t.Moved(nil, 0, len(sql))
	return backend.EachRow(ctx, pool, sql, nil, func(row []string) {
		t.Moved(nil, 1, len(strings.Join(row, " ")))
		use(row)
	})
}

// Observe has the traffic of a connection count, until it is given back. Enter does so for those that it returns.
func (j *Job) Observe(conn *backend.Conn) {
	if j.Trace != nil {
		conn.ReportTo(j.Trace)
	}
}

func (t *Trace) begin(name string) (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.chargeTime()
	step, depth := &Step{Name: name}, len(t.open)
	t.Steps, t.open = append(t.Steps, step), append(t.open, step)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.chargeTime()
		if depth < len(t.open) && t.open[depth] == step { // with any inside it that an error has left open
			t.open = t.open[:depth]
		}
	}
}

func (t *Trace) chargeTime() {
	now := time.Now()
	if len(t.open) > 0 {
		t.innermost().Time += now.Sub(t.since)
	}
	t.since = now
}

// innermost returns a step that is in no list if none is open.
func (t *Trace) innermost() *Step {
	if len(t.open) == 0 {
		return &Step{}
	}
	return t.open[len(t.open)-1]
}

// Asked is for backend.Observer.
func (t *Trace) Asked(shard *backend.Shard, sql []byte) { t.asked(sql, shard) }

func (t *Trace) asked(sql []byte, shards ...*backend.Shard) {
	t.mu.Lock()
	defer t.mu.Unlock()
	step := t.innermost()
	if i := slices.Index(t.Steps, step); i >= 0 && step.Queries == 0 { // it goes behind the steps inside it that have prepared for it
		t.Steps = append(slices.Delete(t.Steps, i, i+1), step)
	}
	step.Queries++
	if step.SQL == "" {
		step.SQL = string(sql[:min(len(sql), maxStepSQL)])
	}
	for _, shard := range shards {
		if !slices.Contains(step.Shards, shard) {
			step.Shards = append(step.Shards, shard)
		}
	}
}

// Moved is for backend.Observer.
func (t *Trace) Moved(_ *backend.Shard, rows uint64, bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	step := t.innermost()
	step.Rows, step.Bytes = step.Rows+rows, step.Bytes+bytes
}
