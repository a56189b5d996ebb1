package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"shardgate/internal/sandbox"
)

const (
	minCopyRatio     = 0.5
	maxMemoryGrowth  = 1.5 // for four times the rows
	maxSwitchingWait = 2 * time.Second
	moveRounds       = 3
)

// A moveKind is two rules for the table, on as many shards as each says.
type moveKind struct {
	name           string
	before, after  string
	shards, joined int
}

type moveSample struct{ rows, copyRate, dumpRate, readySeconds, megabytes, slowest []float64 }

// moves compares the copying of a move with a dump of as many rows that is piped into a client.
func moves(ctx context.Context, r *rig) error {
	fmt.Println("\n| Move | Rows | Moved | Copy, rows/s | Dump and load, rows/s | Ratio | Until ready, s | Peak memory, MB | Slowest write, ms |\n|---|---|---|---|---|---|---|---|---|")
	for _, kind := range []moveKind{
		{"A whole table to another shard", "{shard: s0}", "{shard: s1}", 2, 0},
		{"A ring from 4 shards to 5", "{key: id, algorithm: hash}", "{key: id, algorithm: hash}", 4, 1},
	} {
		var least float64
		for _, rows := range []int{wideRows / 4, wideRows} {
			var s moveSample
			for range min(*rounds, moveRounds) {
				if err := r.move(ctx, kind, rows, &s); err != nil {
					return err
				}
			}
			ratio, megabytes, slowest := median(s.copyRate)/median(s.dumpRate), median(s.megabytes), slices.Max(s.slowest)
			fmt.Printf("| %s | %d | %.0f | %.0f | %.0f | %.2f | %.1f | %.0f | %.0f |\n",
				kind.name, rows, median(s.rows), median(s.copyRate), median(s.dumpRate), ratio, median(s.readySeconds), megabytes, 1000*slowest)
			least = cmp.Or(least, megabytes)
			r.require(ratio >= minCopyRatio && megabytes <= maxMemoryGrowth*least && slowest < maxSwitchingWait.Seconds(),
				"%s, %d rows: %.2f times a dump's rate in %.0f MB, and a write took %.1f s", kind.name, rows, ratio, megabytes, slowest)
		}
	}
	return nil
}

func (r *rig) move(ctx context.Context, kind moveKind, rows int, s *moveSample) error {
	if err := r.recreate(ctx, "move", kind.shards+kind.joined+1); err != nil {
		return err
	}
	e, err := r.serve(ctx, "", r.layout("move", kind.shards, "moved: "+kind.before))
	if err != nil {
		return err
	}
	db, err := r.fillAndRestart(ctx, e, rows)
	if err != nil {
		return err
	}
	defer db.Close()
	defer e.process.Kill()
	if err := r.configure(e, "", r.layout("move", kind.shards+kind.joined, "moved: "+kind.after)); err != nil {
		return err
	}
	if err := copyAndVerify(ctx, db, s); err != nil {
		return err
	}
	peak, errPeak := e.peakMegabytes()
	slowest, errSwitch := switchUnderWrites(ctx, db)
	seconds, errDump := r.dumpAndLoad(ctx, fmt.Sprint("move_", kind.shards+kind.joined-1), fmt.Sprint("move_", kind.shards+kind.joined))
	s.megabytes, s.slowest, s.dumpRate = append(s.megabytes, peak), append(s.slowest, slowest), append(s.dumpRate, s.rows[len(s.rows)-1]/seconds)
	return errors.Join(errPeak, errSwitch, errDump)
}

// fillAndRestart makes the table moved. The proxy's peak memory is then that of what follows alone.
func (r *rig) fillAndRestart(ctx context.Context, e *endpoint, rows int) (*sql.DB, error) {
	db, err := r.open(e)
	if err != nil {
		return nil, err
	}
	err = fill(ctx, db, "moved", rows)
	e.process.Kill()
	if err == nil {
		err = r.launch(ctx, e)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

const filledColumns = "(id INT PRIMARY KEY, score INT NOT NULL, body VARCHAR(250) NOT NULL, KEY (score))"

// fill makes a table with rows of about 250 bytes.
func fill(ctx context.Context, db *sql.DB, table string, rows int) error {
	_, err := db.ExecContext(ctx, "CREATE TABLE "+table+" "+filledColumns)
	for from := 0; from < rows && err == nil; from += 10_000 {
		_, err = db.ExecContext(ctx, insertOf(table, from, min(10_000, rows-from)))
	}
	return err
}

func insertOf(table string, from, rows int) string {
	text := fmt.Appendf(nil, "INSERT INTO %s VALUES ", table)
	for id := from; id < from+rows; id++ {
		text = fmt.Appendf(text, "(%d,%d,'%-240d.'),", id, id*7919%100_000, id)
	}
	return string(text[:len(text)-1])
}

// copyAndVerify counts all from RESHARD START to the end of the copying as the time for that.
func copyAndVerify(ctx context.Context, db *sql.DB, s *moveSample) error {
	start, copied := time.Now(), false
	for query := "RESHARD START"; ; query = "SHOW RESHARD" {
		var state, step, note string
		var rows float64
		if err := db.QueryRowContext(ctx, query).Scan(&state, new(any), &step, &rows, new(any), new(any), new(any), &note); err != nil || state == "failed" {
			return cmp.Or(err, errors.New(note))
		}
		if !copied && (state == "ready" || strings.HasPrefix(step, "verifying")) {
			s.rows, s.copyRate, copied = append(s.rows, rows), append(s.copyRate, rows/time.Since(start).Seconds()), true
		}
		if state == "ready" {
			s.readySeconds = append(s.readySeconds, time.Since(start).Seconds())
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// switchUnderWrites returns the seconds that the slowest write took.
func switchUnderWrites(ctx context.Context, db *sql.DB) (slowest float64, err error) {
	switched := make(chan error, 1)
	go func() {
		_, err := db.ExecContext(ctx, "RESHARD SWITCH")
		switched <- err
	}()
	for id := 0; len(switched) == 0 && err == nil; id++ {
		start := time.Now()
		_, err = db.ExecContext(ctx, fmt.Sprint("UPDATE moved SET score = score + 1 WHERE id = ", id))
		slowest = max(slowest, time.Since(start).Seconds())
	}
	return slowest, errors.Join(err, <-switched)
}

func (r *rig) dumpAndLoad(ctx context.Context, from, to string) (seconds float64, err error) {
	options := filepath.Join(r.box.Dir, "client.cnf")
	if err := os.WriteFile(options, fmt.Appendf(nil, "[client]\nhost=127.0.0.1\nport=%d\nuser=%s\npassword=%s\n",
		r.server.Port, sandbox.User, r.box.Password), 0o600); err != nil {
		return 0, err
	}
	start := time.Now()
	output, err := exec.CommandContext(ctx, "bash", "-o", "pipefail", "-c",
		`mysqldump --defaults-file="$0" --single-transaction --no-tablespaces "$1" moved | mysql --defaults-file="$0" "$2"`, options, from, to).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	return time.Since(start).Seconds(), nil
}
