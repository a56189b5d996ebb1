package engine

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Analyze runs a read that is a part of the running statement, drops its result, and returns the rows of EXPLAIN ROUTE ANALYZE.
func (e *Engine) Analyze(statement sqltext.Span) ([][]string, error) {
	j := e.job
	sink, trace := j.Sink, &job.Trace{}
	j.Sink, j.Trace = discard{}, trace
	defer func() { j.Sink, j.Trace = sink, nil }()
	done := j.Step("plan")
	err := e.visitInOtherWords(plan.Source(statement), throughViews(func(e *Engine) error {
		if j.Plan.Input() != nil {
			return plan.ErrAnalyzedWrite
		}
		return e.execute()
	}))
	done()
	answered := j.Sent
	j.HasRows, j.Sent, j.AffectedRows, j.HasFound = false, 0, 0, false
	if err != nil {
		return nil, err
	}
	return rowsOfSteps(trace.Steps, answered), nil
}

func rowsOfSteps(steps []*job.Step, answered uint64) (rows [][]string) {
	total := &job.Step{Name: fmt.Sprintf("total (rows in the answer: %d)", answered)}
	for _, step := range steps {
		rows = append(rows, rowOfStep(step))
		total.Shards = append(total.Shards, step.Shards...)
		total.Queries += step.Queries
		total.Rows += step.Rows
		total.Bytes += step.Bytes
		total.Time += step.Time
	}
	return append(rows, rowOfStep(total))
}

func rowOfStep(step *job.Step) []string {
	slices.SortFunc(step.Shards, func(a, b *backend.Shard) int { return a.Index - b.Index })
	var shards []string
	for _, shard := range slices.Compact(step.Shards) {
		shards = append(shards, shard.Name)
	}
	return []string{
		step.Name, strings.Join(shards, ", "), strings.TrimSpace(step.SQL),
		fmt.Sprint(step.Queries), fmt.Sprint(step.Rows), fmt.Sprint(step.Bytes), fmt.Sprintf("%.3f", 1000*step.Time.Seconds()),
	}
}

// discard is a sink that keeps nothing, and so can always be rewound.
type discard struct{}

func (discard) WriteColumnCount(int) error              { return nil }
func (discard) WriteColumn(*wire.Column, ...byte) error { return nil }
func (discard) WriteEOF(_, _ uint16) error              { return nil }
func (discard) WriteRow([]byte) error                   { return nil }
func (discard) Sequence() uint8                         { return 0 }
func (discard) Rewind(uint8) bool                       { return true }
