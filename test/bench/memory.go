package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"
)

const (
	crowd          = 50
	poolIsBusy     = 1040
	outOfResources = 1041
)

// A burden is a statement that takes much memory.
type burden struct {
	name, sql string
	args      []any
}

func burdens() []burden {
	const size = 16_000_000
	list := func(first, n int) string {
		var text []byte
		for id := first; id < first+n; id++ {
			text = fmt.Appendf(text, "%d,", id)
		}
		return "SELECT COUNT(*) FROM bulk WHERE id IN (" + string(text) + "0)"
	}
	return []burden{
		{"IN list of 6.5 MB", list(100_000, 900_000), nil},
		{"IN list of 16 MB", list(1e15, size/17), nil},
		{"INSERT of 16 MB", strings.Replace(insertOf("bulk", 0, bulkRows), "INSERT", "INSERT IGNORE", 1), nil},
		{"Literal of 16 MB", "SELECT COUNT(*) FROM bulk WHERE id < 8 AND body = '" + strings.Repeat("x", size) + "'", nil},
		{"Shard key of 16 MB", "SELECT COUNT(*) FROM named WHERE name = '" + strings.Repeat("x", size) + "'", nil},
		{"Long data of 16 MB", "SELECT LENGTH(?) FROM bulk WHERE id IN (?, ?, ?)", []any{make([]byte, size), 1, 2, 3}},
		{"IN list of 16,000 pairs", "SELECT COUNT(*) FROM bulk WHERE (id, score) IN (" + strings.Repeat("(1, 2), ", 16_000) + "(2, 1))", nil},
		{"MAX of two values of 50 MB", "SELECT MAX(b) FROM wide", nil},
	}
}

// memoryLimit has a crowd of clients send large statements at once, and compares the peak of resident memory with twice the limit.
func memoryLimit(ctx context.Context, r *rig) error {
	e, err := r.withMemory(ctx, 1<<30)
	if err != nil {
		return err
	}
	setup := r.session(ctx, e)
	setup.run("DROP TABLE IF EXISTS bulk, wide, named")
	setup.run("CREATE TABLE bulk " + filledColumns)
	setup.run("%s", insertOf("bulk", 0, bulkRows))
	setup.run("CREATE TABLE named (name VARCHAR(20) PRIMARY KEY)")
	setup.run("CREATE TABLE wide (owner INT PRIMARY KEY, b LONGBLOB)")
	setup.run("INSERT INTO wide VALUES (0, REPEAT('a', 50000000)), (1, REPEAT('b', 50000000))")
	defer setup.close()
	fmt.Printf("\n| Statement | Clients | Limit, MB | Answered | Refused | Slowest refusal, s | Peak memory, MB |\n|---|---|---|---|---|---|---|\n")
	for _, b := range burdens() {
		for _, trial := range []struct{ clients, limit int }{{1, 1 << 30}, {crowd, 1 << 30}, {crowd, 128 << 20}} {
			if err := errors.Join(setup.err, r.bear(ctx, b, trial.clients, trial.limit)); err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
		}
	}
	setup.run("DROP TABLE bulk, wide, named")
	return setup.err
}

func (r *rig) withMemory(ctx context.Context, limit int) (*endpoint, error) {
	tables := append(slices.Clone(benchTables), "named: {key: name, algorithm: hash}")
	return r.serve(ctx, fmt.Sprintf("limits: {max_memory_bytes: %d}\n", limit), r.layout("bench", shards, tables...))
}

func (r *rig) bear(ctx context.Context, b burden, clients, limit int) error {
	e, err := r.withMemory(ctx, limit)
	if err != nil {
		return err
	}
	defer e.process.Kill()
	faults, refusals := make([]error, clients), make([]time.Duration, clients)
	var running sync.WaitGroup
	sessions := make([]*session, clients)
	for i := range sessions {
		sessions[i] = r.session(ctx, e)
		running.Go(func() { refusals[i] = b.send(sessions[i]) })
	}
	running.Wait()
	for i, s := range sessions { // each must work afterwards
		s.run("DO 1")
		faults[i] = s.close()
	}
	refused, slowest := 0, time.Duration(0)
	for _, took := range refusals {
		if took > 0 {
			refused, slowest = refused+1, max(slowest, took)
		}
	}
	peak, err := e.peakMegabytes()
	megabytes := float64(limit) / 1e6
	fmt.Printf("| %s | %d | %.0f | %d | %d | %.1f | %.0f |\n", b.name, clients, megabytes, clients-refused, refused, slowest.Seconds(), peak)
	r.require(peak < 2*megabytes, "%s takes %.0f MB under a limit of %.0f", b.name, peak, megabytes)
	return errors.Join(append(faults, err)...)
}

// send returns how long the statement's refusal took, or 0 if it was answered.
func (b burden) send(s *session) (refusal time.Duration) {
	if s.err != nil {
		return 0
	}
	start := time.Now()
	_, s.err = s.conn.ExecContext(s.ctx, b.sql, b.args...)
	if e, ok := errors.AsType[*mysql.MySQLError](s.err); ok && (e.Number == outOfResources || e.Number == poolIsBusy) {
		refusal, s.err = time.Since(start), nil
	}
	return refusal
}
