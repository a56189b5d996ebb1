package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// sampleRows is how many keys of each source are placed. A source with fewer rows is counted exactly.
const sampleRows = 20_000

// Flow is about how many rows of a table go from one shard to another. A table that sends none has one flow without shards.
type Flow struct {
	Database, Table, From, To string
	Rows                      int64
}

// Plan checks that a proposed move can be made, and changes nothing. With estimates set, it also returns its flows.
func Plan(ctx context.Context, move *catalog.Move, serving *catalog.Cluster, estimates bool) (flows []Flow, err error) {
	m := &scope{Move: move}
	if faults := checkTables(move); faults != nil {
		return nil, errors.Join(faults...)
	}
	if m.links, err = openLinks(ctx, move.Shards, nil); err != nil {
		return nil, err
	}
	defer m.links.close()
	m.tables = tablesOf(move)
	if err := cmp.Or(m.checkServers(ctx), m.checkTargets(ctx, false)); err != nil {
		return nil, err
	}
	if err := checkUniques(ctx, move, serving); err != nil || !estimates {
		return nil, err
	}
	return m.estimate(ctx)
}

func (sc *scope) estimate(ctx context.Context) (flows []Flow, err error) {
	for _, name := range sc.Tables {
		t, rows := sc.tables[name], map[[2]int]float64{}
		for _, source := range t.sources {
			if err := sc.sample(ctx, t, source, rows); err != nil {
				return nil, err
			}
		}
		for _, pair := range slices.SortedFunc(maps.Keys(rows), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
			flows = append(flows, Flow{sc.From.Name, t.own.Name(), sc.From.Shards[pair[0]], sc.From.Shards[pair[1]], int64(math.Round(rows[pair]))})
		}
		if len(rows) == 0 && !schema.IsOwn(name) {
			flows = append(flows, Flow{Database: sc.From.Name, Table: t.own.Name()})
		}
	}
	return flows, nil
}

// sample adds the rows that a source sends, by its shard and theirs.
func (sc *scope) sample(ctx context.Context, t *table, source place, rows map[[2]int]float64) error {
	reader := sc.links[source.shard].reader
	var total float64
	if err := reader.QueryRowContext(ctx, "SELECT IFNULL(MAX(TABLE_ROWS), 0) FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
		sc.Shards[source.shard].Primary().Schema, source.name).Scan(&total); err != nil {
		return err
	}
	if hasParent(t.other.Table) && !hasParent(t.own.Table) {
		spread(t, source, total, rows)
		return nil
	}
	// The first rows stand for all, unless the order of their keys decides their place.
	condition, share := fmt.Sprint("TRUE LIMIT ", sampleRows), 1.0
	if t.other.Rule.Algorithm == "range" {
		share = min(1, sampleRows/max(total, 1))
		condition = fmt.Sprint("RAND() < ", share)
	}
	counts, sampled := map[int]float64{}, 0.0
	if err := scan(ctx, reader, sc.query(t, source, "1", condition), func(cells []wire.Value) error {
		targets, err := t.destinations(source, cells)
		for _, target := range targets {
			counts[target.shard]++
		}
		sampled++
		return err
	}); err != nil {
		return err
	}
	if sampled == sampleRows && share == 1 {
		share = min(1, sampled/max(total, 1))
	}
	for target, n := range counts {
		rows[[2]int{source.shard, target}] += n / share
	}
	return nil
}

// spread is sample for a table whose rows do not have their roots yet. It takes them to be shared out as the keys are.
func spread(t *table, source place, total float64, rows map[[2]int]float64) {
	for _, target := range t.other.places {
		share := 1 / float64(len(t.other.places))
		if t.other.Rule.Algorithm != "range" {
			share = t.other.Share(target.shard)
		}
		if target != source && total*share >= 1 {
			rows[[2]int{source.shard, target.shard}] += total * share
		}
	}
}
