package proxy

import (
	"time"

	"shardgate/internal/backend"
)

const (
	reroutingPause   = 10 * time.Millisecond
	reroutingRecheck = 500 * time.Millisecond // for a shard whose record the proxies have yet to bring up to date
)

// rerouting does something that plans and then uses shards. If they have another placement
// than the plan was made for, it has had no effect, and is done again once the proxy has that too.
func (c *client) rerouting(do func() error) error {
	j, sequence := &c.job, c.job.Client.Sequence()
	err := do()
	if err != nil {
		start := backend.Now()
		hasTime := func() bool { return backend.Now()-start < j.Patience && j.Tx.CheckTime() == nil }
		for checked := start; backend.IsRerouted(err) && hasTime() && j.Client.Rewind(sequence); err = do() {
			j.Tx.Restart()
			if backend.Now()-checked > reroutingRecheck {
				c.catalog.Recheck(c.job.Tx.Context())
				checked = backend.Now()
			} else if c.catalog.Current() == j.Snapshot {
				time.Sleep(reroutingPause)
			}
			j.Reset()
		}
	}
	j.Tx.Rest()
	return err
}
