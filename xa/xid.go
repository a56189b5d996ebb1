package xa

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
)

// formatID marks the XA branches that are shardgate's: "SG" and a version. docs/transactions.md describes their names.
const formatID = 0x534701

var (
	gtridForm = regexp.MustCompile(`^[a-z2-7]{16}:\d{1,4}:[0-9a-f]{9}:[A-Z2-7]{26}$`)
	bqualForm = regexp.MustCompile(`^[a-z2-7]{16}:\d{1,4}:[0-9a-f]{8}:\d{1,10}:[0-9A-F]{0,8}$`)
)

// An xid names a branch. Both parts start with the label of a shard: the decider, and the branch's own.
type xid struct{ gtrid, bqual string }

func label(shard *backend.Shard) string { return labelOf(marks.PeerOf(shard)) }

func labelOf(peer marks.Peer) string { return fmt.Sprintf("%s:%d", peer.Cluster, peer.Number) }

// gtridsUpTo sorts after a decider's gtrids from before a time, and before the others.
func gtridsUpTo(decider *backend.Shard, t time.Time) string {
	return fmt.Sprintf("%s:%09x:", label(decider), max(0, t.Unix()))
}

func newGTRID(decider *backend.Shard) string { return gtridsUpTo(decider, time.Now()) + rand.Text() }

// bqualPrefix has the physical name, since a server lists all its branches, and may hold a restored copy of the shard too.
func bqualPrefix(b *backend.Backend) string {
	return fmt.Sprintf("%s:%08x:", label(b.Shard), crc32.ChecksumIEEE([]byte(b.Schema)))
}

func newXID(gtrid string, conn *backend.Conn) xid {
	return xid{gtrid, fmt.Sprintf("%s%d:%s", bqualPrefix(conn.Backend), conn.ID, conn.Boot)}
}

func (x xid) isWellFormed() bool {
	return gtridForm.MatchString(x.gtrid) && bqualForm.MatchString(x.bqual)
}

func (x xid) String() string { return fmt.Sprintf("'%s', '%s', %d", x.gtrid, x.bqual, formatID) }

func (x xid) isOn(shard *backend.Shard) bool {
	return slices.ContainsFunc(shard.Backends(), func(b *backend.Backend) bool { return strings.HasPrefix(x.bqual, bqualPrefix(b)) })
}

// owner returns the id of the connection that ran the branch, and its Boot.
func (x xid) owner() (connection, boot string) {
	parts := strings.Split(x.bqual, ":")
	return parts[3], parts[4]
}

// shardAt returns the shard whose label starts a name, or nil if this proxy has no such shard in use.
func (c *Coordinator) shardAt(name string) *backend.Shard {
	for _, shard := range c.fleet.Shards() {
		if cluster := shard.Identity().Cluster; cluster != "" && strings.HasPrefix(name, cluster) && strings.HasPrefix(name+":", label(shard)+":") {
			return shard
		}
	}
	return nil
}
