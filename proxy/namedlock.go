package proxy

import (
	"cmp"
	"fmt"
	"strings"
)

// WithNamedLocks runs a statement on the session's own connection to the shard that keeps them.
func (c *client) WithNamedLocks(do func() error) error {
	j := &c.job
	defer j.Settle()
	conn, err := j.PinHome()
	if err != nil {
		return err
	}
	c.lockHolders.Store(c, conn.ID)
	var holders strings.Builder
	for holder, id := range c.lockHolders.Range {
		fmt.Fprintf(&holders, " WHEN %d THEN %d", id, holder.(*client).id)
	}
	j.LockHolders = holders.String()
	err = cmp.Or(do(), j.TrackLocks(conn))
	j.LockHolders = ""
	if !j.Held.HasNamedLocks() {
		c.lockHolders.Delete(c)
	}
	return err
}
