package main

import (
	"context"
	"fmt"
	"strings"

	"shardgate/internal/sandbox"
)

const (
	minTransactionRatio = 1.5
	maxScatterRatio     = 0.5
)

// spider starts a MariaDB server whose table sbtest1 is made of the shards' own.
func (r *rig) spider(ctx context.Context) (*sandbox.Server, error) {
	node, err := r.box.Start(ctx, "--plugin-load-add=ha_spider", "--skip-log-bin", "--spider-conn-recycle-mode=1")
	if err == nil {
		err = node.CreateDatabase(ctx, "bench")
	}
	if err != nil {
		return nil, err
	}
	var servers string
	var partitions []string
	for i, shard := range r.apart {
		host := "127.0.0." + strings.Repeat("0", i) + "1" // its log of XA branches tells servers apart by host alone
		servers += fmt.Sprintf("CREATE SERVER s%d FOREIGN DATA WRAPPER mysql OPTIONS (HOST '%s', PORT %d, DATABASE 'bench_%[1]d', USER '%[4]s', PASSWORD '%s');", i, host, shard.Port, sandbox.User, r.box.Password)
		partitions = append(partitions, fmt.Sprintf(`PARTITION p%d COMMENT 'srv "s%[1]d"'`, i))
	}
	_, err = node.Root.ExecContext(ctx, servers+`CREATE TABLE bench.sbtest1
		(id INT NOT NULL AUTO_INCREMENT PRIMARY KEY, k INT NOT NULL DEFAULT 0, c CHAR(120) NOT NULL DEFAULT '', pad CHAR(60) NOT NULL DEFAULT '', KEY k_1 (k))
		ENGINE = SPIDER COMMENT 'wrapper "mysql", table "sbtest1"' PARTITION BY HASH (id) (`+strings.Join(partitions, ", ")+")")
	return node, err
}

// againstSpider compares shardgate with MariaDB's sharding engine, on the same rows. It has a rig of its own:
// Spider cannot use MySQL 8.4, and gives all branches one XID, so that each shard must be a server.
func againstSpider(ctx context.Context, outer *rig) error {
	r, err := newRig(ctx, sandbox.MariaDB)
	if err != nil {
		return err
	}
	defer r.close()
	if r.apart, err = r.box.StartMany(ctx, shards, "--innodb-buffer-pool-size=256M", "--sync-binlog=1"); err == nil {
		err = r.recreate(ctx, "bench", shards)
	}
	if err == nil {
		err = r.compareWithSpider(ctx)
	}
	outer.missed = append(outer.missed, r.missed...)
	return err
}

func (r *rig) compareWithSpider(ctx context.Context) error {
	shardgate, err := r.shardgate(ctx, "")
	if err == nil {
		err = r.loadSysbench(ctx, r.direct(), shardgate)
	}
	if err != nil {
		return err
	}
	node, err := r.spider(ctx)
	if err != nil {
		return err
	}
	spider := &endpoint{name: "Spider", port: node.Port, process: node.Process()}
	fmt.Println("\n| 16 threads | Direct, per s | Spider, per s | shardgate, per s | Spider µs | shardgate µs |\n|---|---|---|---|---|---|")
	compare := func(work string, l load) (theirs, ours cost) {
		var costs []cost
		if err == nil {
			costs, err = interleave(ctx, min(*rounds, slowRounds), trial{r.direct(), l}, trial{spider, l}, trial{shardgate, l})
		}
		if err != nil {
			return theirs, ours
		}
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %.0f | %.0f |\n", work, costs[0].perSecond, costs[1].perSecond,
			costs[2].perSecond, costs[1].micros, costs[2].micros)
		return costs[1], costs[2]
	}
	compare("Point select", r.pointLoad(manyThreads))
	theirs, ours := compare("ORDER BY ... LIMIT 20", r.driven(func() (string, []any) {
		return fmt.Sprintf("SELECT id, k, c FROM sbtest1 WHERE id >= %d ORDER BY id LIMIT 20", anyID(sysbenchRows-20)), nil
	}))
	r.require(ours.micros <= maxScatterRatio*theirs.micros, "a scatter costs %.2f times Spider's CPU", ours.micros/theirs.micros)
	if err == nil { // only now, as it would slow its reads too
		_, err = node.Root.ExecContext(ctx, "SET GLOBAL spider_internal_xa = ON")
	}
	theirs, ours = compare("oltp_read_write", r.sysbench("oltp_read_write", manyThreads, fmt.Sprint("--time=", 3**seconds)))
	r.require(ours.perSecond >= minTransactionRatio*theirs.perSecond, "oltp_read_write runs %.2f times as fast as on Spider", ours.perSecond/theirs.perSecond)
	return err
}
