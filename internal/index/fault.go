package index

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A scan may see half of a commit, so what it finds is only a suspect. Locks on all the rows concerned confirm it.

// checkPatience is how long a check waits for a suspect that is locked.
const checkPatience = 10 * time.Second

// A Fault is some rows that contradict an index, a foreign key or their parents.
type Fault struct {
	Sites  []schema.Site
	Detail string // it names their values

	Duplicate *schema.Index // the unique one that has the value twice, if that is the fault
	value     string
}

func (f Fault) refusal(isMariaDB bool) error {
	return schema.Duplicate(f.Duplicate.Table, f.Duplicate.Name, f.value, isMariaDB)
}

func describe(parts schema.Parts, cells []wire.Value) string {
	var names []string
	for _, p := range parts {
		names = append(names, strings.ReplaceAll(p.SQL(), "`", ""))
	}
	return fmt.Sprintf("%s = '%.200s'", strings.Join(names, "-"), strings.ToValidUTF8(parts.Text(cells), "?"))
}

func check(ctx context.Context, c *catalog.Cluster, work func(*survey) error) error {
	s, err := openSurvey(ctx, c)
	if err != nil {
		return err
	}
	defer s.close()
	s.patience = checkPatience
	return work(s)
}

// findDuplicates confirms those pairs of a unique index whose entries have further holders. Holders may be stale, and names are coarse.
func (s *survey) findDuplicates(ctx context.Context, x *schema.Index, pairs []pair, entryOf func(i int) *Entry, found func(Fault) error) error {
	trusted := *x
	trusted.Ready = true
	for i, p := range pairs {
		if e := entryOf(i); x.Unique && e != nil && (e.IsFull || len(e.Holders) > 1) {
			sites := inOrder(append(e.Sites(&trusted), p.site))
			if len(sites) == 1 && !x.Pending { // where the server has the key
				continue
			}
			if err := s.confirmDuplicate(ctx, x, p, sites, found); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *survey) confirmDuplicate(ctx context.Context, x *schema.Index, p pair, sites []schema.Site, found func(Fault) error) error {
	var rows []pair
	read := func(l *look) (err error) {
		rows, err = l.find(sourceOf(x, nil), sites, x.Parts.Equal(p.value), " LIMIT 2")
		return err
	}
	err := s.glance(ctx, read)
	if err == nil && len(rows) > 1 {
		err = s.confirm(ctx, read)
	}
	if err != nil || len(rows) < 2 {
		return err
	}
	f := Fault{Duplicate: x, value: x.Parts.Text(p.value)}
	f.Detail = fmt.Sprintf("several rows have %s, of the unique key %s", describe(x.Parts, p.value), x.Name)
	for _, row := range rows {
		f.Sites = append(f.Sites, row.site)
	}
	f.Sites = inOrder(f.Sites)
	return found(f)
}

// Verify finds the rows of a build that their entries do not lead to, if it is ready, and the duplicates that the entries show.
func Verify(ctx context.Context, c *catalog.Cluster, b catalog.Build, found func(Fault) error) error {
	x, from := b.Index, sourceOf(b.Index, b.Heir)
	leadsTo := func(e *Entry, p pair) bool { return e != nil && (e.IsFull || e.lists(x, p, b.Heir != nil)) }
	reported := map[string]bool{}
	once := func(f Fault) error {
		if reported[f.Detail] {
			return nil
		}
		reported[f.Detail] = true
		return found(f)
	}
	return check(ctx, c, func(s *survey) error {
		return s.eachBatch(ctx, from, func(pairs []pair) error {
			entries, names, err := s.peekPairs(ctx, x, pairs)
			for i := 0; err == nil && b.State == catalog.Ready && i < len(pairs); i++ {
				if !leadsTo(entries[names[i]], pairs[i]) {
					err = s.confirmMissing(ctx, x, from, pairs[i], leadsTo, once)
				}
			}
			if err != nil || b.Heir != nil {
				return err
			}
			return s.findDuplicates(ctx, x, pairs, func(i int) *Entry { return entries[names[i]] }, once)
		})
	})
}

// lists reports whether an entry has a pair's holder. For an heir, any with the same root will do.
func (e *Entry) lists(x *schema.Index, p pair, isHeir bool) bool {
	parts := x.Table.KeyParts()[:len(p.keys)]
	return slices.ContainsFunc(e.Holders, func(holder string) bool {
		keys := schema.Unpack(holder)
		if len(keys) < len(parts) {
			return true // it leads everywhere
		}
		return parts.Canonical(keys[:len(parts)]) == parts.Canonical(p.keys) || isHeir && standsForAnyRoot(x, keys)
	})
}

// standsForAnyRoot reports whether a holder is that of a root without a key, whose children have the value that places it.
func standsForAnyRoot(x *schema.Index, keys []wire.Value) bool {
	return keys[0].Null && x.Table.Key.Nullable && x.Table.Lineage == nil
}

func (s *survey) peekPairs(ctx context.Context, x *schema.Index, pairs []pair) (entries Entries, names []string, err error) {
	for _, p := range pairs {
		names = append(names, x.EntryName(p.value))
	}
	entries = Entries{}
	sites, groups := ByShard(s.cluster.Database, names)
	for i, site := range sites {
		some, err := s.peekAt(ctx, site, groups[i])
		if err != nil {
			return nil, nil, err
		}
		maps.Copy(entries, some)
	}
	return entries, names, nil
}

func (s *survey) confirmMissing(ctx context.Context, x *schema.Index, from source, p pair, leadsTo func(*Entry, pair) bool, found func(Fault) error) error {
	var isMissing bool
	err := s.confirm(ctx, func(l *look) error {
		rows, err := l.find(from, []schema.Site{p.site}, from.value.Equal(p.value)+" AND "+from.keys.Equal(p.keys), " LIMIT 1")
		if rows == nil {
			return err
		}
		entries, names, err := s.peekPairs(ctx, x, rows)
		isMissing = err == nil && !leadsTo(entries[names[0]], rows[0])
		return err
	})
	if err != nil || !isMissing {
		return err
	}
	detail := fmt.Sprintf("the index %s of %s does not lead to the row with %s", x.Name, x.Table.Name(), describe(from.value, p.value))
	return found(Fault{Sites: []schema.Site{p.site}, Detail: detail})
}

// FindDuplicate returns a value that several rows of a table have in some parts, or nil. It needs no index: it goes
// over the table once for each share of the values whose hashes fit in memory.
func FindDuplicate(ctx context.Context, c *catalog.Cluster, t *schema.Table, name string, parts schema.Parts) (fault *Fault, err error) {
	const hashesPerPass = 2_000_000
	x := &schema.Index{Name: name, Table: t, Parts: parts, Unique: true}
	err = check(ctx, c, func(s *survey) error {
		for passes, pass := uint64(estimateRows(ctx, c, t)/hashesPerPass+1), uint64(0); pass < passes; pass++ {
			seen := map[uint64]bool{}
			if err := s.eachBatch(ctx, sourceOf(x, nil), func(pairs []pair) (err error) {
				for i := 0; err == nil && i < len(pairs); i++ {
					hash := hashOf(parts.Canonical(pairs[i].value))
					if seen[hash] {
						err = s.confirmDuplicate(ctx, x, pairs[i], t.Sites(), func(f Fault) error {
							fault = &f
							return errEnough
						})
					} else if hash%passes == pass {
						seen[hash] = true
					}
				}
				return err
			}); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return fault, err
}
