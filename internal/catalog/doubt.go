package catalog

import (
	"context"
	"maps"
	"sync"
	"time"

	"shardgate/internal/plan"
)

// doubtInterval is how often the failures of one plan have the shards read.
const doubtInterval = time.Second

// doubts has the plans for whose sake the shards have lately been read.
type doubts struct {
	mu    sync.Mutex
	plans map[*plan.Plan]time.Time
}

// Doubt is Recheck for a plan that has failed as a stale one would. A statement that is simply wrong fails
// that way each time that it is sent, so most of its failures cost nothing.
func (c *Catalog) Doubt(ctx context.Context, p *plan.Plan) {
	if !c.doubts.has(p) {
		c.Recheck(ctx)
		c.doubts.add(p) // if that has found news, the statement gets another plan
	}
}

func (d *doubts) has(p *plan.Plan) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.plans[p]) < doubtInterval
}

func (d *doubts) add(p *plan.Plan) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.plans == nil {
		d.plans = map[*plan.Plan]time.Time{}
	}
	maps.DeleteFunc(d.plans, func(_ *plan.Plan, at time.Time) bool { return time.Since(at) >= doubtInterval })
	d.plans[p] = time.Now()
}
