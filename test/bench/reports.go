package main

import (
	"context"
	"fmt"
	"math"
)

const (
	maxReportRatio     = 5
	maxMeanReportRatio = 1.5
)

// Only orders and their items are co-located: no other two tables are joined by their keys.
var wholesaler = workload{name: "reports", rows: 250_000, keys: map[string]string{
	"orders": "id", "items": "order_id", "customers": "id", "products": "id", "suppliers": "id", "offers": "id", "countries": "", "zones": "",
}}

// reports compares queries with the shapes of TPC-H, over a million items, with the same on one server.
func reports(ctx context.Context, r *rig) error {
	plain, proxied, err := r.serveWorkload(ctx, wholesaler)
	if err != nil {
		return err
	}
	fmt.Println("\n| Report " + contestColumns)
	queries := wholesaler.queries()
	var answered, worst, logs float64
	for _, q := range queries {
		if c := r.contest(ctx, plain, proxied, q); c != nil {
			answered, worst, logs = answered+1, max(worst, c.ratio()), logs+math.Log(c.ratio())
			r.require(c.ratio() <= maxReportRatio, "%s: %.1f times as long", q.name, c.ratio())
		}
	}
	mean := math.Exp(logs / answered)
	fmt.Printf("\n%.0f of %d were answered. Their worst ratio is %.2f, and the geometric mean %.2f.\n", answered, len(queries), worst, mean)
	r.require(mean <= maxMeanReportRatio, "the geometric mean of the reports' ratios is %.2f", mean)
	return nil
}
