package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const (
	wideRows     = 1_000_000
	maxMegabytes = 100
	minScanRatio = 0.8
	scan         = "SELECT REPEAT(body, 4) FROM wide "
)

// loadWide fills the shards with rows of about 250 bytes, behind the proxy's back. owner is SQL for the shard of an id.
func (r *rig) loadWide(ctx context.Context, table, owner string) error {
	for i := range shards {
		if _, err := r.server.Root.ExecContext(ctx, fmt.Sprintf(`USE bench_%[1]d; SET sql_log_bin = 0; DROP TABLE IF EXISTS %[2]s;
			CREATE TABLE %[2]s (id INT PRIMARY KEY, owner INT NOT NULL, score INT NOT NULL, body VARCHAR(250) NOT NULL, KEY (score))
			WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999)
			SELECT id, %[1]d AS owner, CRC32(id) %% 100000 AS score, RPAD(id, 250, 'x') AS body
			FROM (SELECT 1000 * a.n + b.n AS id FROM d a, d b) ids WHERE %[3]s = %[1]d ORDER BY id`, i, table, owner)); err != nil {
			return err
		}
	}
	return nil
}

// streaming sends a gigabyte from all shards to a reader that keeps pausing, and reports the proxy's memory.
func streaming(ctx context.Context, r *rig) error {
	if err := r.loadWide(ctx, "wide", "id % 4"); err != nil {
		return err
	}
	fmt.Println("\n| Scatter to a slow reader | Result, MB | Peak memory, MB |\n|---|---|---|")
	for _, work := range []struct {
		name, tail string
		args       []any
	}{
		{"text", "", nil},
		{"text, ordered", "ORDER BY id", nil},
		{"prepared", "WHERE score >= ?", []any{0}},
		{"prepared, ordered", "WHERE score >= ? ORDER BY id", []any{0}},
	} {
		e, err := r.shardgate(ctx, "")
		if err != nil {
			return err
		}
		size, errRead := r.read(ctx, e, scan+work.tail, work.args, 2*time.Second) // long enough for the shards to send all that they could
		peak, errPeak := e.peakMegabytes()
		e.process.Kill()
		if err := errors.Join(errRead, errPeak); err != nil {
			return err
		}
		fmt.Printf("| %s | %d | %.0f |\n", work.name, size/1e6, peak)
		r.require(size == 1000*wideRows && peak < maxMegabytes, "%s: %d bytes in %.0f MB", work.name, size, peak)
	}
	return nil
}

// scanning compares the rate of a gigabyte from all shards with that from one table.
func scanning(ctx context.Context, r *rig) error {
	err := r.loadWide(ctx, "wide", "id % 4")
	script := "USE bench; SET sql_log_bin = 0; CREATE TABLE wide LIKE bench_0.wide; INSERT INTO wide SELECT * FROM bench_0.wide"
	for i := 1; i < shards; i++ {
		script += fmt.Sprintf(" UNION ALL SELECT * FROM bench_%d.wide", i)
	}
	if err == nil {
		_, err = r.server.Root.ExecContext(ctx, script+" ORDER BY id")
	}
	if err != nil {
		return err
	}
	e, err := r.shardgate(ctx, "")
	if err != nil {
		return err
	}
	fmt.Println("\n| Scan of 1 GB | Direct, MB/s | shardgate, MB/s | Ratio |\n|---|---|---|---|")
	for _, tail := range []string{"", "ORDER BY id"} {
		reading := func(ctx context.Context, e *endpoint, begin func()) (operations, perSecond float64, err error) {
			begin()
			start := time.Now()
			size, err := r.read(ctx, e, scan+tail, nil, 0)
			r.require(size == 1000*wideRows, "%s gave %d bytes", e.name, size)
			return 1, float64(size) / 1e6 / time.Since(start).Seconds(), err
		}
		costs, err := interleave(ctx, min(*rounds, slowRounds), trial{r.direct(), reading}, trial{e, reading})
		if err != nil {
			return err
		}
		ratio := costs[1].perSecond / costs[0].perSecond
		fmt.Printf("| %s | %.0f | %.0f | %.2f |\n", cmp.Or(tail, "In any order"), costs[0].perSecond, costs[1].perSecond, ratio)
		r.require(ratio >= minScanRatio, "%s: %.2f of the direct rate", scan+tail, ratio)
	}
	return nil
}

// read pauses four times on its way.
func (r *rig) read(ctx context.Context, e *endpoint, query string, args []any, pause time.Duration) (size int, err error) {
	db, err := r.open(e)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for n := 0; rows.Next(); n++ {
		var cell sql.RawBytes
		if err := rows.Scan(&cell); err != nil {
			return 0, err
		}
		size += len(cell)
		if n%(wideRows/4) == 0 {
			time.Sleep(pause)
		}
	}
	return size, rows.Err()
}
