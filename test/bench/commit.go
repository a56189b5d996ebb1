package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	maxCommitRatio = 3
	repeats        = 30 // of one piece of work in a round

	writers, readers = 8, 2
)

var snapshotModes = []string{"off", "proxy", "cluster"}

func (r *rig) openAccounts(ctx context.Context, prefix string) error {
	for i := range shards {
		if _, err := r.serverOf(i).Root.ExecContext(ctx, fmt.Sprintf(`USE %[3]s_%[1]d; DROP TABLE IF EXISTS accounts;
			CREATE TABLE accounts (id INT PRIMARY KEY, balance INT NOT NULL)
			WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 99) SELECT %[2]d * n + %[1]d AS id, 0 AS balance FROM d`, i, shards, prefix)); err != nil {
			return err
		}
	}
	return nil
}

// A session keeps its first error, and does nothing after it.
type session struct {
	ctx  context.Context
	db   *sql.DB
	conn *sql.Conn
	id   string // of the connection, once it has been asked for
	err  error
}

func (r *rig) session(ctx context.Context, e *endpoint) *session {
	s := &session{ctx: ctx}
	if s.db, s.err = r.open(e); s.err == nil {
		s.conn, s.err = s.db.Conn(ctx)
	}
	return s
}

func (s *session) close() error {
	if s.conn != nil {
		_, _ = s.conn.Close(), s.db.Close() // they hold nothing of value
	}
	return s.err
}

// run returns the milliseconds that a statement took.
func (s *session) run(format string, args ...any) float64 {
	start := time.Now()
	if s.err == nil {
		_, s.err = s.conn.ExecContext(s.ctx, fmt.Sprintf(format, args...))
	}
	return millisSince(start)
}

func millisSince(start time.Time) float64 {
	return float64(time.Since(start)) / float64(time.Millisecond)
}

func (s *session) add(account, amount int) {
	s.run("UPDATE accounts SET balance = balance + %d WHERE id = %d", amount, account)
}

// transfer returns the milliseconds that its COMMIT took.
func (s *session) transfer(from, to int) float64 {
	s.run("BEGIN")
	s.add(from, -1)
	s.add(to, 1)
	return s.run("COMMIT")
}

// questions returns how many statements the backend connection has run that transactions get on the first shard.
func (s *session) questions() (n int) {
	s.run("BEGIN")
	s.add(0, 0)
	defer s.run("COMMIT")
	if s.err == nil {
		s.err = s.conn.QueryRowContext(s.ctx, "SHOW SESSION STATUS LIKE 'Questions'").Scan(new(string), &n)
	}
	return n
}

// commits compares commits over one shard and two, and the modes of snapshots. The server is fully durable.
func commits(ctx context.Context, r *rig) error {
	if err := r.openAccounts(ctx, "bench"); err != nil {
		return err
	}
	type samples struct{ local, spanning, sum, transfers, sums []float64 }
	results, proxies := make([]samples, len(snapshotModes)), make([]*endpoint, len(snapshotModes))
	for i, mode := range snapshotModes {
		var err error
		if proxies[i], err = r.shardgate(ctx, "transactions: {snapshots: "+mode+"}\n"); err != nil {
			return err
		}
		defer proxies[i].process.Kill()
	}
	if err := r.countStatements(ctx, proxies[1]); err != nil {
		return err
	}
	for range slowRounds {
		for i, e := range proxies {
			s, result := r.session(ctx, e), &results[i]
			for range repeats {
				result.local, result.spanning = append(result.local, s.transfer(0, shards)), append(result.spanning, s.transfer(0, 1))
				result.sum = append(result.sum, s.run("SELECT SUM(balance) FROM accounts"))
			}
			transfers, sums, err := r.mixedLoad(ctx, writers, readers, e)
			if err := errors.Join(err, s.close()); err != nil {
				return err
			}
			result.transfers, result.sums = append(result.transfers, transfers), append(result.sums, sums)
		}
	}
	fmt.Println("\n| Snapshots | One-shard commit, ms | Two-shard commit, ms | Ratio | Sum over 4 shards, ms | Transfers/s, 8 clients | Sums/s beside them, 2 clients |\n|---|---|---|---|---|---|---|")
	for i, s := range results {
		ratio := median(s.spanning) / median(s.local)
		fmt.Printf("| %s | %.2f | %.2f | %.1f | %.2f | %.0f | %.0f |\n",
			snapshotModes[i], median(s.local), median(s.spanning), ratio, median(s.sum), median(s.transfers), median(s.sums))
		r.require(ratio <= maxCommitRatio, "snapshots %s: a two-shard commit costs %.1f local ones", snapshotModes[i], ratio)
	}
	return nil
}

func (r *rig) countStatements(ctx context.Context, e *endpoint) error {
	const perTransfer = 4
	s := r.session(ctx, e)
	before := s.questions()
	for range repeats {
		s.transfer(0, shards)
	}
	got := s.questions() - before - perTransfer // as many as counting takes
	fmt.Printf("\nIn single-shard transactions the client sent %d statements, and the backend got %d.\n", perTransfer*repeats, got)
	r.require(got == perTransfer*repeats, "the backend got %d statements for %d", got, perTransfer*repeats)
	return s.close()
}

// mixedLoad returns the rates of two-shard transfers and of sums over all shards, which run together. The clients take the proxies in turn.
func (r *rig) mixedLoad(ctx context.Context, writers, readers int, proxies ...*endpoint) (transfers, sums float64, err error) {
	counts, errs := make([]float64, writers+readers), make([]error, writers+readers)
	var clients sync.WaitGroup
	end := time.Now().Add(time.Duration(*seconds) * time.Second)
	for i := range counts {
		clients.Go(func() {
			s := r.session(ctx, proxies[i%len(proxies)])
			for ; time.Now().Before(end); counts[i]++ {
				if i < writers {
					s.transfer(5*i, 5*i+1)
				} else {
					s.run("SELECT SUM(balance) FROM accounts")
				}
			}
			errs[i] = s.close()
		})
	}
	clients.Wait()
	for i, n := range counts {
		if i < writers {
			transfers += n / float64(*seconds)
		} else {
			sums += n / float64(*seconds)
		}
	}
	return transfers, sums, errors.Join(errs...)
}
