package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	maxLookupRatio        = 2.2
	maxIndexedInsertRatio = 3.5
	minBuildRatio         = 0.5
	buildPatience         = 20 * time.Minute
)

var keyedRows = flag.Int("rows", wideRows, "how many rows the tables of the benchmark keys have")

const peopleColumns = "(id INT PRIMARY KEY, email VARCHAR(40) NOT NULL UNIQUE, name VARCHAR(40) NOT NULL)"

func emailOf(id int) string { return fmt.Sprintf("%08x@example.com", uint32(id)*2654435761) } // in no order, and none twice

func insertPeople(table string, from, rows int) string {
	text := fmt.Appendf(nil, "INSERT INTO %s VALUES ", table)
	for id := from; id < from+rows; id++ {
		text = fmt.Appendf(text, "(%d,'%s','Somebody'),", id, emailOf(id))
	}
	return string(text[:len(text)-1])
}

// keys measures what a global index costs.
func keys(ctx context.Context, r *rig) error {
	if err := r.compareWithShardKey(ctx); err != nil {
		return err
	}
	r.cleanUp()
	return r.indexBuilds(ctx)
}

func (r *rig) compareWithShardKey(ctx context.Context) error {
	if err := r.recreate(ctx, "keyed", shards); err != nil {
		return err
	}
	e, err := r.serve(ctx, "", r.layout("keyed", shards, "indexed: {key: id, algorithm: mod}", "unindexed: {key: id, algorithm: mod, unique: local}"))
	if err != nil {
		return err
	}
	s := r.session(ctx, e)
	for _, table := range []string{"indexed", "unindexed"} {
		s.run("CREATE TABLE %s %s", table, peopleColumns)
		for from := 0; from < *keyedRows; from += 2000 {
			s.run("%s", insertPeople(table, from, min(2000, *keyedRows-from)))
		}
	}
	if err := s.close(); err != nil {
		return err
	}
	var reads, inserts atomic.Int64
	nextID := func() int { return int(reads.Add(1) * 7919 % int64(*keyedRows)) } // so that every other row is read before one is again
	byKey := func() string { return fmt.Sprint("SELECT name FROM indexed WHERE id = ", nextID()) }
	byValue := func() string { return "SELECT name FROM indexed WHERE email = '" + emailOf(nextID()) + "'" }
	into := func(table string) func() string {
		return func() string { return insertPeople(table, *keyedRows+int(inserts.Add(1)), 1) }
	}
	read := func(ctx context.Context, conn *sql.Conn, text string) error {
		return needRows(conn.QueryContext(ctx, text))
	}
	write := func(ctx context.Context, conn *sql.Conn, text string) error {
		_, err := conn.ExecContext(ctx, text)
		return err
	}
	fmt.Println("\n| Work | Clients | Without an index, per s | With one, per s | Ratio | Without, µs | With, µs |\n|---|---|---|---|---|---|---|")
	for _, work := range []struct {
		name           string
		send           func(context.Context, *sql.Conn, string) error
		plain, indexed func() string
		most           float64
	}{
		{"A read of one row", read, byKey, byValue, maxLookupRatio},
		{"An insert", write, into("unindexed"), into("indexed"), maxIndexedInsertRatio},
	} {
		for _, clients := range []int{1, manyThreads} {
			of := func(statement func() string) trial {
				return trial{e, r.drivenBy(clients, func(ctx context.Context, conn *sql.Conn) error { return work.send(ctx, conn, statement()) })}
			}
			costs, err := interleave(ctx, *rounds, of(work.plain), of(work.indexed))
			if err != nil {
				return err
			}
			plain, indexed := costs[0], costs[1]
			ratio := plain.perSecond / indexed.perSecond
			fmt.Printf("| %s | %d | %.0f | %.0f | %.2f | %.0f | %.0f |\n", work.name, clients, plain.perSecond, indexed.perSecond, ratio, plain.micros, indexed.micros)
			r.require(ratio <= work.most, "%s, %d at once: %.2f times the cost without an index", work.name, clients, ratio)
		}
	}
	return nil
}

// indexBuilds compares the build of a lookup's index with a dump of as many rows that is piped into a client.
func (r *rig) indexBuilds(ctx context.Context) error {
	fmt.Println("\n| Rows | Index build, rows/s | Dump and load, rows/s | Ratio | Peak memory, MB |\n|---|---|---|---|---|")
	var least float64
	for _, rows := range []int{*keyedRows / 4, *keyedRows} {
		var s moveSample
		for range min(*rounds, moveRounds) {
			if err := r.buildIndex(ctx, rows, &s); err != nil {
				return err
			}
		}
		ratio, megabytes := median(s.copyRate)/median(s.dumpRate), median(s.megabytes)
		fmt.Printf("| %d | %.0f | %.0f | %.2f | %.0f |\n", rows, median(s.copyRate), median(s.dumpRate), ratio, megabytes)
		least = cmp.Or(least, megabytes)
		r.require(ratio >= minBuildRatio && megabytes <= maxMemoryGrowth*least, "an index of %d rows: %.2f times a dump's rate in %.0f MB", rows, ratio, megabytes)
	}
	return nil
}

func (r *rig) buildIndex(ctx context.Context, rows int, s *moveSample) error {
	if err := r.recreate(ctx, "built", 2*shards); err != nil {
		return err
	}
	e, err := r.serve(ctx, "", r.layout("built", shards, "moved: {key: id, algorithm: mod}"))
	if err != nil {
		return err
	}
	db, err := r.fillAndRestart(ctx, e, rows)
	if err != nil {
		return err
	}
	defer db.Close()
	defer e.process.Kill()
	if err := r.configure(e, "", r.layout("built", shards, "moved: {key: id, algorithm: mod, lookups: [body]}")); err != nil {
		return err
	}
	seconds, err := reloadUntilRouted(ctx, db, "SELECT id FROM moved WHERE body = 'a'")
	if err != nil {
		return err
	}
	peak, err := e.peakMegabytes()
	var dumpSeconds float64
	for i := range shards {
		part, errDump := r.dumpAndLoad(ctx, fmt.Sprint("built_", i), fmt.Sprint("built_", shards+i))
		dumpSeconds, err = dumpSeconds+part, errors.Join(err, errDump)
	}
	s.copyRate, s.dumpRate, s.megabytes = append(s.copyRate, float64(rows)/seconds), append(s.dumpRate, float64(rows)/dumpSeconds), append(s.megabytes, peak)
	return err
}

// reloadUntilRouted returns the time from a reload until a query has another plan.
func reloadUntilRouted(ctx context.Context, db *sql.DB, query string) (seconds float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, buildPatience)
	defer cancel()
	before, err := routeOf(ctx, db, query)
	start := time.Now()
	if err == nil {
		_, err = db.ExecContext(ctx, "RELOAD CONFIG")
	}
	for route := before; route == before && err == nil; time.Sleep(20 * time.Millisecond) {
		route, err = routeOf(ctx, db, query)
	}
	return time.Since(start).Seconds(), err
}

func routeOf(ctx context.Context, db *sql.DB, query string) (text string, err error) {
	rows, err := db.QueryContext(ctx, "EXPLAIN ROUTE "+query)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	cells := make([]any, len(columns))
	for i := range cells {
		cells[i] = new(sql.NullString)
	}
	for err == nil && rows.Next() {
		err = rows.Scan(cells...)
		for _, cell := range cells {
			text += cell.(*sql.NullString).String + "\n"
		}
	}
	return text, errors.Join(err, rows.Err())
}
