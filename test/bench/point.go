package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	maxCostGrowth = 1.25 // with many connections, or TLS
	// Halfway between none and one, as what the proxy does in the background can only be estimated.
	maxAllocationsPerQuery = 0.5
)

var protocols = []struct{ name, option string }{{"Text", "--db-ps-mode=disable"}, {"Prepared", "--db-ps-mode=auto"}}

func (r *rig) pointLoad(threads int, options ...string) load {
	return r.sysbench("oltp_point_select", threads, options...)
}

// longRun is the option for a run whose queries outweigh logging in and out.
func longRun() string { return fmt.Sprint("--time=", 10**seconds) }

// pointSelects compares the CPU that shardgate and HAProxy spend on a query.
func pointSelects(ctx context.Context, r *rig) error {
	haproxy, errHAProxy := r.haproxy(ctx)
	shardgate, errShardgate := r.shardgate(ctx, "")
	if err := errors.Join(errHAProxy, errShardgate); err != nil {
		return err
	}
	if err := r.loadSysbench(ctx, r.direct(), shardgate); err != nil {
		return err
	}
	idle, err := idleAllocations(shardgate)
	if err != nil {
		return err
	}
	fmt.Printf("\nWhile idle, shardgate makes %.0f allocations a second, which are not counted below.\n", idle)
	fmt.Println("\n| Point select | Direct QPS | HAProxy QPS | shardgate QPS | HAProxy µs | shardgate µs | CPU ratio | Allocations |\n|---|---|---|---|---|---|---|---|")
	for _, protocol := range protocols {
		for _, target := range []struct {
			name    string
			threads int
			ratio   float64
		}{{"1 thread", 1, 1.1}, {"16 threads", manyThreads, 0.9}} {
			l := r.pointLoad(target.threads, protocol.option)
			costs, err := interleave(ctx, *rounds, trial{r.direct(), l}, trial{haproxy, l}, trial{shardgate, l})
			if err != nil {
				return err
			}
			long, err := trial{shardgate, r.pointLoad(target.threads, protocol.option, longRun())}.run(ctx)
			if err != nil {
				return err
			}
			work, relay, proxy := protocol.name+", "+target.name, costs[1], costs[2]
			ratio, allocations := proxy.micros/relay.micros, long.allocations-idle/long.perSecond
			fmt.Printf("| %s | %.0f | %.0f | %.0f | %.1f | %.1f | %.2f | %.2f |\n", work, costs[0].perSecond,
				relay.perSecond, proxy.perSecond, relay.micros, proxy.micros, ratio, allocations)
			r.require(ratio <= target.ratio, "%s: %.2f times HAProxy's CPU", work, ratio)
			r.require(allocations <= maxAllocationsPerQuery, "%s: %.2f allocations per query", work, allocations)
		}
	}
	return nil
}

// idleAllocations returns the rate of those that probing the servers takes.
func idleAllocations(e *endpoint) (perSecond float64, err error) {
	const pause = 10 * time.Second
	before, errBefore := e.metric(mallocs)
	time.Sleep(pause)
	after, errAfter := e.metric(mallocs)
	return (after - before) / pause.Seconds(), errors.Join(errBefore, errAfter)
}

// connections compares point selects on 16 plain connections with those on 1,000, and over TLS.
func connections(ctx context.Context, r *rig) error {
	haproxy, errHAProxy := r.haproxy(ctx)
	shardgate, errShardgate := r.shardgate(ctx, fmt.Sprintf("tls: {cert: %q, key: %q}\n", r.box.CertificateFile(), r.box.KeyFile()))
	if err := errors.Join(errHAProxy, errShardgate); err != nil {
		return err
	}
	if err := r.loadSysbench(ctx, r.direct(), shardgate); err != nil {
		return err
	}
	fmt.Println("\n| Point select | QPS | µs | Times the cost at 16 threads | HAProxy QPS | HAProxy µs |\n|---|---|---|---|---|---|")
	for _, protocol := range protocols {
		few, many := r.pointLoad(manyThreads, protocol.option), r.pointLoad(1000, protocol.option, longRun())
		costs, err := interleave(ctx, min(*rounds, slowRounds), trial{shardgate, few}, trial{shardgate, many},
			trial{shardgate, r.pointLoad(manyThreads, protocol.option, "--mysql-ssl=on")}, trial{haproxy, few}, trial{haproxy, many})
		if err != nil {
			return err
		}
		for i, name := range []string{"16 threads", "1,000 threads", "16 threads, TLS"} {
			ratio, relay := costs[i].micros/costs[0].micros, " | " // a relay does not end TLS
			if relayed := costs[3:]; i < len(relayed) {
				relay = fmt.Sprintf("%.0f | %.1f", relayed[i].perSecond, relayed[i].micros)
			}
			fmt.Printf("| %s, %s | %.0f | %.1f | %.2f | %s |\n", protocol.name, name, costs[i].perSecond, costs[i].micros, ratio, relay)
			r.require(ratio <= maxCostGrowth, "%s, %s: %.2f times the cost at 16 threads", protocol.name, name, ratio)
		}
	}
	return nil
}

// preparingEachTime has go-sql-driver prepare, execute and close a statement for each call, and counts what reaches the server.
func preparingEachTime(ctx context.Context, r *rig) error {
	haproxy, errHAProxy := r.haproxy(ctx)
	shardgate, errShardgate := r.shardgate(ctx, "")
	if err := errors.Join(errHAProxy, errShardgate); err != nil {
		return err
	}
	if err := r.loadSysbench(ctx, r.direct(), shardgate); err != nil {
		return err
	}
	calls := r.driven(func() (string, []any) { return "SELECT c FROM sbtest1 WHERE id = ?", []any{anyID(sysbenchRows)} })
	costs, err := interleave(ctx, *rounds, trial{r.direct(), calls}, trial{haproxy, calls}, trial{shardgate, calls})
	if err != nil {
		return err
	}
	before, errBefore := r.roundTrips(ctx)
	operations, _, errLoad := calls(ctx, shardgate, func() {})
	after, errAfter := r.roundTrips(ctx)
	trips := (after - before) / operations
	fmt.Println("\n| Prepare, execute, close | Direct QPS | HAProxy QPS | shardgate QPS | HAProxy µs | shardgate µs | Backend round trips |\n|---|---|---|---|---|---|---|")
	fmt.Printf("| 16 threads | %.0f | %.0f | %.0f | %.1f | %.1f | %.2f |\n", costs[0].perSecond, costs[1].perSecond,
		costs[2].perSecond, costs[1].micros, costs[2].micros, trips)
	r.require(trips < 1.05, "a call takes %.2f round trips", trips) // the probes add a few
	return errors.Join(errBefore, errLoad, errAfter)
}

// roundTrips returns how many commands the server has answered.
func (r *rig) roundTrips(ctx context.Context) (total float64, err error) {
	for _, counter := range []string{"Questions", "Com_stmt_prepare", "Com_admin_commands"} {
		var n float64
		err = errors.Join(err, r.server.Root.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE '"+counter+"'").Scan(new(string), &n))
		total += n
	}
	return total, err
}
