package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	bulkRows        = 61_000 // make a statement of nearly 16 MB
	minBulkRatio    = 0.7
	maxMemoryFactor = 4

	dumpRows           = 200_000
	dumpStatementBytes = 1 << 20 // as mysqldump has it
	generatedRows      = 2000
	minDumpRatio       = 0.8
	minGeneratedRatio  = 0.9
)

// bulkInserts compares one large INSERT into a sharded table with the same into a plain one.
func bulkInserts(ctx context.Context, r *rig) error {
	e, err := r.shardgate(ctx, "")
	if err != nil {
		return err
	}
	statement := insertOf("bulk", 0, bulkRows)
	before, errBefore := e.peakMegabytes()
	insert := func(ctx context.Context, e *endpoint, begin func()) (operations, perSecond float64, err error) {
		s := r.session(ctx, e)
		s.run("DROP TABLE IF EXISTS bulk")
		s.run("CREATE TABLE bulk " + filledColumns)
		begin()
		return 1, 1000 / s.run("%s", statement), s.close()
	}
	costs, err := interleave(ctx, min(*rounds, slowRounds), trial{r.direct(), insert}, trial{e, insert})
	if err != nil {
		return err
	}
	after, errAfter := e.peakMegabytes()
	size, ratio := float64(len(statement))/1e6, costs[1].perSecond/costs[0].perSecond
	fmt.Printf("\nAn INSERT of %.1f MB takes %.0f ms directly, and %.0f ms through shardgate, which is %.2f of the rate. "+
		"Its peak memory grows by %.0f MB, to %.0f.\n",
		size, 1000/costs[0].perSecond, 1000/costs[1].perSecond, ratio, after-before, after)
	r.require(ratio >= minBulkRatio && after-before < maxMemoryFactor*size, "a bulk INSERT runs at %.2f of the direct rate, in %.0f MB", ratio, after-before)
	return errors.Join(errBefore, errAfter)
}

// numberedInserts measures writes to a table whose id is not its shard key, so that the ids of a dump must be checked on every shard.
func numberedInserts(ctx context.Context, r *rig) error {
	endpoints, err := r.serveBuilds(ctx, "numbered", "numbered: {key: owner, algorithm: mod}")
	if err != nil {
		return err
	}
	singleRows := slices.Repeat([]string{"INSERT INTO numbered (owner, body) VALUES (1, 'a')"}, generatedRows)
	fmt.Println("\n| Ids that are not the shard key | Rows a second | With the other build | Ratio |\n|---|---|---|---|")
	for _, c := range []struct {
		name       string
		statements []string
		rows, next int
		least      float64
	}{
		{"A server's dump", dumpOf(1), dumpRows, dumpRows + 1, minDumpRatio},
		{"A cluster's dump, shard after shard", dumpOf(shards), dumpRows, dumpRows + 1, minDumpRatio},
		{"A dump with one row to a statement", dumpByRow(), generatedRows, generatedRows + 1, minDumpRatio},
		{"Generated, one to a statement", singleRows, generatedRows, 1, minGeneratedRatio},
	} {
		var trials []trial
		for _, e := range endpoints {
			trials = append(trials, trial{e, r.intoNumbered(c.statements, c.rows, c.next)})
		}
		costs, err := interleave(ctx, min(*rounds, slowRounds), trials...)
		if err != nil {
			return err
		}
		if len(costs) == 1 {
			fmt.Printf("| %s | %.0f | | |\n", c.name, costs[0].perSecond)
			continue
		}
		ratio := costs[0].perSecond / costs[1].perSecond
		fmt.Printf("| %s | %.0f | %.0f | %.2f |\n", c.name, costs[0].perSecond, costs[1].perSecond, ratio)
		r.require(ratio >= c.least, "%s: %.2f of the other build's rate", c.name, ratio)
	}
	return nil
}

// intoNumbered returns the load that fills a new table, whose counter starts at next.
func (r *rig) intoNumbered(statements []string, rows, next int) load {
	return func(ctx context.Context, e *endpoint, begin func()) (operations, perSecond float64, err error) {
		s := r.session(ctx, e)
		s.run("DROP TABLE IF EXISTS numbered")
		s.run("CREATE TABLE numbered (id INT AUTO_INCREMENT PRIMARY KEY, owner INT NOT NULL, body VARCHAR(100) NOT NULL, KEY (owner)) AUTO_INCREMENT = %d",
			next)
		begin()
		var millis float64
		for _, statement := range statements {
			millis += s.run("%s", statement)
		}
		return float64(rows), 1000 * float64(rows) / millis, s.close()
	}
}

// dumpByRow returns what mysqldump writes with --skip-extended-insert.
func dumpByRow() []string {
	statements := []string{"LOCK TABLES numbered WRITE"}
	for id := 1; id <= generatedRows; id++ {
		statements = append(statements, fmt.Sprintf("INSERT INTO numbered VALUES (%d,%d,'%-80d.')", id, id*7919%100_000, id))
	}
	return append(statements, "UNLOCK TABLES")
}

// dumpOf returns the INSERTs of a dump that has read some shards one after another.
func dumpOf(sources int) (statements []string) {
	var rows []string
	for source := range sources {
		for id, size := 1, 0; id <= dumpRows; id++ {
			if owner := id * 7919 % 100_000; owner%sources == source {
				rows = append(rows, fmt.Sprintf("(%d,%d,'%-80d.')", id, owner, id))
				size += len(rows[len(rows)-1])
			}
			if size >= dumpStatementBytes || id == dumpRows && rows != nil {
				statements, rows, size = append(statements, "INSERT INTO numbered VALUES "+strings.Join(rows, ",")), nil, 0
			}
		}
	}
	return statements
}
