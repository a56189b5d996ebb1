package backend

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// A connection that may write where nothing can take it back has a named lock, its tag, which tells whose it is.
// So anyone can make sure that a proxy which has fallen silent has no such write still waiting, or on its way.
// A tag ends in four digits, so that all can be asked for: PROCESSLIST may hide another account's connections.

const (
	tagAttempts = 50
	tagPause    = 20 * time.Millisecond

	digits = "(SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 " +
		"UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	allTags = "SELECT IS_USED_LOCK(CONCAT(?, a.n, b.n, c.n, d.n)) id FROM " + digits + " a, " + digits + " b, " + digits + " c, " + digits + " d HAVING id > 0"
)

var errKillDenied = errors.New("a proxy that does not answer may still be storing these ids, on connections of another account; end that proxy, or them")

func tagPrefix(owner string) string { return "shardgate:of:" + owner + ":" }

// Tag shows the connection as an owner's, who must be the same each time. The name must be letters and digits.
func (c *Conn) Tag(owner string) error {
	for attempt := 0; c.tag == ""; attempt++ {
		if attempt == tagAttempts {
			return c.Backend.Unavailable(errors.New("it has too many connections of this proxy"))
		}
		name := fmt.Sprintf("%s%04d", tagPrefix(owner), rand.N(10_000))
		result, err := c.Fetch(wire.Query{SQL: []byte("SELECT GET_LOCK('" + name + "', 0) LIMIT 1")})
		if err != nil {
			return err
		}
		if _, granted := result.Rows[0][0].Integer(); granted == 1 {
			c.tag = name
		}
	}
	return nil
}

// Ender returns a function for a tagged connection that has been lost. It succeeds once that can write to its shard no more.
func (c *Conn) Ender() func(context.Context) error {
	b, tag, id := c.Backend, c.tag, c.ID
	return func(ctx context.Context) error {
		if b != b.Shard.Primary() {
			return nil
		}
		return b.endAll(ctx, "SELECT ? FROM DUAL WHERE IS_USED_LOCK(?) = ?", id, tag, id)
	}
}

// EndTagged returns when the shard's primary has none of an owner's connections.
func (s *Shard) EndTagged(ctx context.Context, owner string) error {
	return s.Primary().endAll(ctx, allTags, tagPrefix(owner))
}

// endAll kills the connections whose ids a query gives, until it gives none.
func (b *Backend) endAll(ctx context.Context, query string, args ...any) error {
	for ; ; time.Sleep(tagPause) {
		var left []string
		if err := EachRow(ctx, b.Control, query, args, func(row []string) { left = append(left, row[0]) }); err != nil {
			return b.Unavailable(err)
		}
		if left == nil {
			return nil
		}
		for _, id := range left {
			if _, err := b.Control.ExecContext(ctx, "KILL "+id); ErrorNumber(err) == mysql.ER_KILL_DENIED_ERROR { // of others, the next look tells
				return b.Unavailable(errKillDenied)
			}
		}
	}
}
