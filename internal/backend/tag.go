package backend

import (
	"context"
	"fmt"
	"time"
)

// A connection that may write where nothing can take it back has a named lock, its tag, which tells whose it is.
// So anyone can make sure that a proxy which has fallen silent has no such write still waiting, or on its way.

const tagPause = 20 * time.Millisecond

func tagPrefix(owner string) string { return "shardgate:of:" + owner + ":" }

// Tag shows the connection as an owner's, who must be the same each time. The name must be letters and digits.
func (c *Conn) Tag(owner string) error {
	if c.tagged {
		return nil
	}
	err := c.Exec(Do(fmt.Sprintf("GET_LOCK('%s%d', 0)", tagPrefix(owner), c.ID)))
	c.tagged = err == nil
	return err
}

// EndTagged returns when the shard's primary has none of an owner's connections. Unless id is zero, only that one is meant.
func (s *Shard) EndTagged(ctx context.Context, owner string, id uint32) error {
	const query = "SELECT ID FROM information_schema.PROCESSLIST WHERE ? IN (0, ID) AND IS_USED_LOCK(CONCAT(?, ID)) = ID"
	for {
		var left []string
		control := s.Control()
		err := EachRow(ctx, control, query, []any{id, tagPrefix(owner)}, func(row []string) { left = append(left, row[0]) })
		if err != nil {
			return s.Unavailable(err)
		}
		if left == nil {
			return nil
		}
		for _, id := range left {
			_, _ = control.ExecContext(ctx, "KILL "+id) // the next look tells
		}
		time.Sleep(tagPause)
	}
}
