package router

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"shardgate/conf"
)

// ranges places a key by the first entry whose bound exceeds it.
type ranges []keyRange

// nobody is the owner of a range whose keys have no place.
const nobody = -1

type keyRange struct {
	below Key
	open  bool
	owner int
}

func newRanges(entries []conf.Range, shards []conf.Shard) (ranges, error) {
	if len(entries) == 0 {
		return nil, errors.New("there are no ranges")
	}
	r := make(ranges, len(entries))
	for i, entry := range entries {
		r[i].owner = slices.IndexFunc(shards, func(s conf.Shard) bool { return s.Name == entry.Shard })
		if r[i].owner < 0 {
			return nil, fmt.Errorf("there is no shard %s", entry.Shard)
		}
		r[i].open = entry.Below == ""
		if !r[i].open {
			var err error
			if r[i].below, err = parseBound(entry.Below); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

func (r ranges) index(key Key) int {
	return sort.Search(len(r), func(i int) bool { return r[i].open || key.compare(r[i].below) < 0 })
}

func (r ranges) shard(key Key) (int, bool) {
	i := r.index(key)
	if i == len(r) || r[i].owner == nobody || !r[0].open && key.kind != r[0].below.kind {
		return 0, false
	}
	return r[i].owner, true
}

func (r ranges) between(low, high Key, visit func(shard int)) {
	if low.compare(high) > 0 {
		return
	}
	for i, last := r.index(low), min(r.index(high), len(r)-1); i <= last; i++ {
		if r[i].owner != nobody {
			visit(r[i].owner)
		}
	}
}

func (r ranges) predicate(key keySQL, shard int) string {
	arms := []string{"FALSE"}
	for i, entry := range r {
		if entry.owner != shard {
			continue
		}
		arm := "NOT (" + key.column + " <=> NULL)" // under a NOT, IS NOT NULL becomes IS NULL, which a zero date passes
		if i > 0 {
			arm += " AND " + key.column + " >= " + r[i-1].below.literal()
		}
		if !entry.open {
			arm += " AND " + key.column + " < " + entry.below.literal()
		}
		arms = append(arms, arm)
		if i == r.index(Key{}) { // NULL goes with zero
			arms = append(arms, key.column+" IS NULL")
		}
	}
	return "(" + strings.Join(arms, " OR ") + ")"
}
