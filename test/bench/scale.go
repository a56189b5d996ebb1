package main

import (
	"context"
	"fmt"
	"strings"

	"shardgate/internal/sandbox"
)

const (
	maxFlatRatio = 1.1
	scaleRows    = 1024
)

// scaling compares point selects on a small cluster with those on one of many shards, and one of many tables.
// It has a server of its own, which keeps all those tables open.
func scaling(ctx context.Context, outer *rig) error {
	r, err := newRig(ctx, sandbox.Flavor(*flavor), "--table-open-cache=8000", "--table-open-cache-instances=1", "--table-definition-cache=8000")
	if err != nil {
		return err
	}
	defer r.close()
	layouts := []struct {
		name, settings string
		shards, tables int
	}{
		{"4 shards, 10 tables", "", 4, 10},
		{"4 shards, 1,000 tables", "", 4, 1000},
		{"256 shards, a pool of 768", "pool: {max_connections: 768}\n", 256, 1},
		{"256 shards, a pool of 64", "", 256, 1},
	}
	var trials []trial
	for i, l := range layouts {
		prefix := fmt.Sprint("scale", i)
		rules, err := r.makeTables(ctx, prefix, l.shards, l.tables)
		if err != nil {
			return err
		}
		e, err := r.serve(ctx, l.settings, r.layout(prefix, l.shards, rules...))
		if err != nil {
			return err
		}
		trials = append(trials, trial{e, r.driven(func() (string, []any) {
			return fmt.Sprintf("SELECT c FROM t%d WHERE id = %d", anyID(l.tables), anyID(scaleRows)), nil
		})})
	}
	costs, err := interleave(ctx, *rounds, trials...)
	if err != nil {
		return err
	}
	fmt.Println("\n| Point selects over all of | QPS | µs | Times the first |\n|---|---|---|---|")
	for i, c := range costs {
		ratio := c.micros / costs[0].micros
		fmt.Printf("| %s | %.0f | %.1f | %.2f |\n", layouts[i].name, c.perSecond, c.micros, ratio)
		outer.require(ratio <= maxFlatRatio, "%s: %.2f times the cost of %s", layouts[i].name, ratio, layouts[0].name)
	}
	return nil
}

// makeTables fills tables t1 and so on behind the proxy's back, and returns their rules.
func (r *rig) makeTables(ctx context.Context, prefix string, shards, tables int) (rules []string, err error) {
	err = r.recreate(ctx, prefix, shards)
	for table := 1; table <= tables && err == nil; table++ {
		rules = append(rules, fmt.Sprintf("t%d: {key: id, algorithm: mod}", table))
		for shard := 0; shard < shards && err == nil; shard++ {
			var rows []string
			for id := shard; id <= scaleRows; id += shards {
				rows = append(rows, fmt.Sprintf("(%d, '%0120[1]d')", id))
			}
			_, err = r.server.Root.ExecContext(ctx,
				fmt.Sprintf("CREATE TABLE %s_%d.t%d (id INT PRIMARY KEY, c CHAR(120)) TABLESPACE innodb_system; INSERT INTO %[1]s_%d.t%d VALUES %s",
					prefix, shard, table, strings.Join(rows, ",")))
		}
	}
	return rules, err
}

// flooding sends statements that each have a shape of their own, and among them one that is in steady use.
func flooding(ctx context.Context, r *rig) error {
	const (
		phases, shapes, hotEvery = 4, 50_000, 1000
		misses                   = `shardgate_plan_cache_lookups_total{result="miss"}`
	)
	e, err := r.shardgate(ctx, "")
	if err == nil {
		err = r.loadSysbench(ctx, e)
	}
	if err != nil {
		return err
	}
	s := r.session(ctx, e)
	hot := func() { s.run("SELECT c FROM sbtest1 WHERE id = %d", anyID(sysbenchRows)) }
	hot()
	hot()
	before, err := e.metric(misses)
	megabytes := make([]float64, phases)
	for i := 0; err == nil && s.err == nil && i < phases*shapes; i++ {
		s.run("SELECT c AS c%d FROM sbtest1 WHERE id = 1", i)
		if (i+1)%hotEvery == 0 {
			hot()
			megabytes[i/shapes], err = e.peakMegabytes()
		}
	}
	if err != nil {
		return err
	}
	after, err := e.metric(misses)
	evicted := after - before - phases*shapes
	fmt.Printf("\nPeak memory after each %d new shapes: %.0f MB. The plan in use was made again %.0f times.\n", shapes, megabytes, evicted)
	r.require(megabytes[phases-1] <= maxFlatRatio*megabytes[0] && evicted == 0, "a flood of shapes: %.0f MB, and %.0f evictions", megabytes, evicted)
	if err != nil {
		return err
	}
	return s.close()
}
