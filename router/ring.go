package router

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"shardgate/conf"
	"shardgate/internal/collation"
)

// ring places a key on the first point at or after its hash, wrapping around.
type ring []point

type point struct {
	position uint64
	owner    int
}

func newRing(virtualNodes int, shards []conf.Shard) ring {
	var r ring
	for owner, shard := range shards {
		for i := range virtualNodes * max(1, shard.Weight) {
			r = append(r, point{hash([]byte(shard.Name + "#" + strconv.Itoa(i))), owner})
		}
	}
	slices.SortFunc(r, func(a, b point) int {
		return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(shards[a.owner].Name, shards[b.owner].Name))
	})
	return slices.CompactFunc(r, func(a, b point) bool { return a.position == b.position })
}

func (r ring) shard(key Key) (int, bool) {
	i, _ := slices.BinarySearchFunc(r, key.position(), func(p point, position uint64) int { return cmp.Compare(p.position, position) })
	return r[i%len(r)].owner, key.kind != moment
}

func (r ring) share(shard int) float64 {
	const hashes = 1 << 48
	var owned uint64
	previous := r[len(r)-1].position - hashes // the first arc wraps around
	for _, p := range r {
		if p.owner == shard {
			owned += p.position - previous
		}
		previous = p.position
	}
	return float64(owned) / hashes
}

// predicate lists the hashes at which the shard's arcs begin and end.
// INTERVAL counts those that the key has passed, and an odd count is inside an arc.
func (r ring) predicate(key keySQL, shard int) string {
	var edges []byte
	inside, start := false, uint64(0)
	for i := range len(r) + 1 {
		p := r[i%len(r)]
		if (p.owner == shard) != inside {
			edges = strconv.AppendUint(append(edges, ','), start, 10)
			inside = !inside
		}
		start = p.position + 1
	}
	const pastEveryHash = 1 << 48 // INTERVAL needs at least one edge
	return fmt.Sprintf("INTERVAL(%s%s, %d) %% 2 = 1", key.hash(), edges, uint64(pastEveryHash))
}

func (k keySQL) hash() string {
	return "CAST(CONV(LEFT(SHA2(" + k.canonicalBytes() + ", 256), 12), 16, 10) AS SIGNED)"
}

func (k keySQL) canonicalBytes() string {
	if k.collation == "datetime" { // a zero date is what NULL becomes in a NOT NULL column
		return "CAST(IF(YEAR(" + k.column + ") > 0, DATE_FORMAT(" + k.column + ", '%Y-%m-%d %H:%i:%s.%f'), '0001-01-01 00:00:00.000000') AS BINARY)"
	}
	if k.collation == "" {
		return "CAST(IFNULL(" + k.column + ", 0) + 0 AS BINARY)" // + 0 drops ZEROFILL
	}
	if c := collation.Named(k.collation); c != nil {
		return "IFNULL(" + c.CanonicalSQL(k.column) + ", '')"
	}
	return "IFNULL(TRIM(TRAILING X'00' FROM CAST(" + k.column + " AS BINARY)), '')"
}
