package catalog

import (
	"context"
	"time"

	"shardgate/internal/schema"
	"shardgate/internal/sequence"
)

const counterInterval = time.Second // at which the counters of time ids are looked at

// Sequence returns the source of ids for a sharded or global table with an AUTO_INCREMENT column.
func (c *Cluster) Sequence(t *schema.Table) sequence.Source {
	s, ok := c.sequences.Load(t)
	if !ok {
		s, _ = c.sequences.LoadOrStore(t, c.newSequence(t))
	}
	return s.(sequence.Source)
}

func (c *Cluster) newSequence(t *schema.Table) sequence.Source {
	_, greatest := t.Definition.AutoIncrement().Limits()
	if !t.Rule.TimeIDs {
		return sequence.New(t, c.Shards, greatest, c.tracker.catalog.poster)
	}
	var numbers []int
	for _, m := range c.record.Shards {
		numbers = append(numbers, m.Number)
	}
	return sequence.NewTimed(t, c.Shards, numbers, greatest, c.tracker.catalog.poster)
}

// keepCounters has the counters of time ids ready for an outage.
func (k *schemaTracker) keepCounters(ctx context.Context) {
	for ticks := time.Tick(counterInterval); ; {
		c := k.cluster.Load()
		for _, t := range c.Database.Tables {
			isServed := t.Definition != nil && t.Unusable == nil && !k.catalog.sightings.tables()[c.Database.NameOf(t)]
			if t.Rule.TimeIDs && isServed && t.Definition.AutoIncrement() != nil {
				_ = c.Sequence(t).(*sequence.Timed).Prepare(ctx) // a shard that fails has been logged, and the next round tries again
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
