// Package marks is the record that a commit over several shards leaves on each of them, and the arithmetic on it. It does no I/O.
//
// A proxy sends its commits through lanes, one commit at a time in each. Inside each of its branches, a commit writes:
//
//   - its lane's head, which counts the commits that this shard has shared with each other one in that lane;
//   - a row of the log, which says what it has written on every shard.
//
// The marks commit with the branch. So whoever reads the heads of two shards, in the snapshots in which it
// reads their rows, learns which commits one has and the other lacks. The log tells whether those matter to it.
package marks

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Table is the name of the table that every shard has, and Definition follows that in CREATE TABLE.
const (
	Table      = schema.OwnPrefix + "marks"
	Definition = `(
		kind   TINYINT NOT NULL COMMENT '0 for a head, 1 for the log, 2 for an accepted loss, 3 for the tables of a loss',
		lane   VARBINARY(32) NOT NULL,
		number BIGINT NOT NULL COMMENT 'of a commit: Unix time in microseconds; 0 in a head',
		latest BIGINT NOT NULL,
		counts BLOB NOT NULL,
		gtrid  VARBINARY(64) NULL,
		writes BLOB NULL,
		PRIMARY KEY (kind, lane, number))`
)

// The kinds of row.
const (
	HeadKind     = "0"
	LogKind      = "1"
	AcceptedKind = "2" // of a commit that the shard has lost, and that an admin has given up
	EvidenceKind = "3" // the tables of commits that another shard has lost, and that the log no longer has
)

// ErrDamaged is the error for a row that cannot be parsed.
var ErrDamaged = errors.New("a row of " + Table + " is damaged")

// Peer is a shard, as the marks name it.
type Peer struct {
	Cluster string
	Number  int
}

// PeerOf returns the name of a shard.
func PeerOf(shard *backend.Shard) Peer {
	id := shard.Identity()
	return Peer{id.Cluster, id.Number}
}

// append leaves out the cluster if it is that of the shard which stores the text.
func (p Peer) append(text []byte, on Peer) []byte {
	if p.Cluster != on.Cluster {
		text = append(append(text, p.Cluster...), ':')
	}
	return strconv.AppendInt(text, int64(p.Number), 10)
}

func parsePeer(text string, on Peer) (p Peer, err error) {
	cluster, number, isForeign := strings.Cut(text, ":")
	if !isForeign {
		cluster, number = on.Cluster, text
	}
	p.Cluster = cluster
	if p.Number, err = strconv.Atoi(number); err != nil {
		return p, ErrDamaged
	}
	return p, nil
}

func comparePeers(a, b Peer) int {
	if a.Cluster != b.Cluster {
		return strings.Compare(a.Cluster, b.Cluster)
	}
	return a.Number - b.Number
}

// Counts has a number for each of a shard's peers.
type Counts map[Peer]uint64

// Text returns the counts as a shard stores them, such as " 1=17 2=4".
func (c Counts) Text(on Peer) string {
	var text []byte
	for _, peer := range slices.SortedFunc(maps.Keys(c), comparePeers) {
		text = strconv.AppendUint(append(peer.append(append(text, ' '), on), '='), c[peer], 10)
	}
	return string(text)
}

// ParseCounts is the reverse of Text.
func ParseCounts(text string, on Peer) (Counts, error) {
	counts := Counts{}
	return counts, eachCount(text, on, func(peer Peer, count uint64) { counts[peer] = count })
}

func eachCount(text string, on Peer, visit func(Peer, uint64)) error {
	for field := range strings.FieldsSeq(text) {
		name, number, _ := strings.Cut(field, "=")
		peer, errPeer := parsePeer(name, on)
		count, err := strconv.ParseUint(number, 10, 64)
		if errPeer != nil || err != nil {
			return ErrDamaged
		}
		visit(peer, count)
	}
	return nil
}
