package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	queryPatience = time.Minute
	enoughTime    = 5 * time.Second // after which a query that has run fewestRuns times runs no more
	fewestRuns    = 3

	contestColumns = "| One server, ms | shardgate, ms | Ratio | KB moved |\n|---|---|---|---|---|"
)

var errTooSlow = errors.New("stopped after a minute")

// A contest has the medians of one query's runs on the plain database and through the proxy.
type contest struct {
	plain, proxied float64 // milliseconds
	kilobytes      float64 // between the proxy and the server, in both directions
}

func (c contest) ratio() float64 { return c.proxied / c.plain }

// contest measures a query and prints its line. If it fails or is answered wrongly, that is a missed target, and the result is nil.
func (r *rig) contest(ctx context.Context, plain, proxied *endpoint, q query) *contest {
	one, many := r.session(ctx, plain), r.session(ctx, proxied)
	c, err := r.takeTurns(ctx, one, many, q.sql)
	_, _ = one.close(), many.close() // err has their errors
	if err != nil {
		fmt.Printf("| %s | %.200s | | | |\n", q.name, err)
		r.require(false, "%s: %w", q.name, err)
		return nil
	}
	fmt.Printf("| %s | %.2f | %.2f | %.2f | %.1f |\n", q.name, c.plain, c.proxied, c.ratio(), c.kilobytes)
	return &c
}

func (r *rig) takeTurns(ctx context.Context, one, many *session, sql string) (contest, error) {
	var plain, proxied, moved []float64
	for start := time.Now(); len(plain) < min(*rounds, fewestRuns) || len(plain) < 10**rounds && time.Since(start) < enoughTime; {
		want, plainMillis := one.timedAnswer(sql)
		if one.err != nil {
			return contest{}, fmt.Errorf("on one server: %w", one.err)
		}
		var got string
		var millis float64
		bytes, err := r.traffic(ctx, func() { got, millis = many.timedAnswer(sql) })
		if err := errors.Join(err, many.err); err != nil {
			return contest{}, err
		}
		if got != want || want == "" {
			return contest{}, fmt.Errorf("the answer is %.80q, and one server's %.80q", got, want)
		}
		plain, proxied, moved = append(plain, plainMillis), append(proxied, millis), append(moved, bytes/1000)
	}
	return contest{median(plain), median(proxied), median(moved)}, nil
}

// timedAnswer also returns the milliseconds that the answer took. It kills a query that outlasts queryPatience.
func (s *session) timedAnswer(sql string) (string, float64) {
	if s.id == "" {
		s.id = s.answer("SELECT CONNECTION_ID()")
	}
	killer := time.AfterFunc(queryPatience, func() {
		_, _ = s.db.ExecContext(s.ctx, "KILL QUERY "+s.id) // if this fails, the query only runs on
	})
	start := time.Now()
	answer := s.answer(sql)
	millis := millisSince(start)
	if !killer.Stop() {
		s.err = errTooSlow
	}
	return answer, millis
}

// traffic returns the bytes that the server sends and receives during some work, less those of asking it.
// The proxy's polling is among them, which a median leaves out if the work is short.
func (r *rig) traffic(ctx context.Context, work func()) (float64, error) {
	idle, errIdle := r.serverBytes(ctx)
	before, errBefore := r.serverBytes(ctx)
	work()
	after, errAfter := r.serverBytes(ctx)
	return after - before - (before - idle), errors.Join(errIdle, errBefore, errAfter)
}

func (r *rig) serverBytes(ctx context.Context) (total float64, err error) {
	rows, err := r.server.Root.QueryContext(ctx, "SHOW GLOBAL STATUS WHERE Variable_name IN ('Bytes_sent', 'Bytes_received')")
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for rows.Next() {
		var bytes float64
		if err := rows.Scan(new(string), &bytes); err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, rows.Err()
}
