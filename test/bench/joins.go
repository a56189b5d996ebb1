package main

import (
	"context"
	"fmt"
	"strings"
)

const (
	maxPageKilobytes = 100
	maxPageRatio     = 5
)

var (
	forumKeys = map[string]string{"posts": "id", "authors": "id", "teams": "id", "topics": "id", "votes": "id"}
	ledger    = workload{name: "ledger", rows: 30_000, keys: map[string]string{"accounts": "id", "invoices": "id", "charges": "desk", "referrals": "id"}}
)

// joins compares joins of tables that are not co-located with the same on one server. A page's cost must not follow the tables' size.
func joins(ctx context.Context, r *rig) error {
	for _, w := range []workload{{"posts", 100_000, forumKeys}, {"posts", 1_000_000, forumKeys}, ledger} {
		plain, proxied, err := r.serveWorkload(ctx, w)
		if err != nil {
			return err
		}
		fmt.Printf("\n| Joins over %d rows %s\n", w.rows, contestColumns)
		for _, q := range w.queries() {
			if c := r.contest(ctx, plain, proxied, q); c != nil && strings.HasPrefix(q.name, "A page") {
				r.require(c.kilobytes < maxPageKilobytes, "%s, of %d rows: %.0f KB moved", q.name, w.rows, c.kilobytes)
				r.require(c.ratio() <= maxPageRatio, "%s, of %d rows: %.1f times as long", q.name, w.rows, c.ratio())
			}
		}
		r.cleanUp()
	}
	return nil
}
