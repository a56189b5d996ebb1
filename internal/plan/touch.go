package plan

import (
	"slices"

	"shardgate/internal/schema"
)

// TableUse is a table whose rows a statement may read or write.
type TableUse struct {
	Database *schema.Database
	Table    *schema.Table
	Name     string         // in lower case
	Changes  schema.Changes // 0 if it is only read
	Mentions int            // as a source of rows
	IsHidden bool           // it is reached through a view, a stored program or a foreign key, so the route says nothing of its rows
}

// Search says how a statement that locks the rows which it finds can be misled by another's commit.
type Search struct {
	Unlocked   bool           // it also reads rows without locking them
	Subqueries bool           // it is an UPDATE with some, which take no locks under READ COMMITTED
	Blurs      bool           // its shards may answer the same, though it has found other rows
	Ignores    schema.Changes // the columns that do not bear on which rows it finds
	IsLoose    bool           // it skips locked rows, and so sees no one state on one server either

	// WritesOnce is for a table with a FULLTEXT index on MariaDB, which can crash if a row is changed again after ROLLBACK TO SAVEPOINT.
	WritesOnce bool
}

// maxKeys is how many keys a statement may give a table before it counts as touching all of it.
const maxKeys = 256

// TouchedKey stands for the rows that have one shard key.
type TouchedKey struct {
	Shard  int
	Digest uint32
}

// KeysOf appends the keys of all the rows of a table that the statement can touch. It reports false if it cannot tell them.
func (b *Binding) KeysOf(keys []TouchedKey, use *TableUse, batch *Batch) (_ []TouchedKey, ok bool) {
	t, found := use.Table, keySet{keys: keys, isKnown: true}
	if use.IsHidden || t.Key == nil {
		return keys, false
	}
	if use.Changes != 0 {
		b.addWritten(&found, t, batch)
	}
	mentions := 0
	for route, i := b.Plan.Route(), 0; route != nil && i < len(route.Tables); i++ {
		if reach := &route.Tables[i]; reach.Table == t {
			mentions++
			b.addPassing(&found, reach.Filters)
		}
	}
	return found.keys, found.isKnown && mentions == use.Mentions
}

type keySet struct {
	keys    []TouchedKey
	isKnown bool
}

func (s *keySet) add(t *schema.Table, value schema.Constant) {
	shard, digest := t.KeyDigest(value)
	s.keys, s.isKnown = append(s.keys, TouchedKey{shard, digest}), s.isKnown && digest != 0 && len(s.keys) < maxKeys
}

// addWritten adds the keys that a write gives to rows.
func (b *Binding) addWritten(found *keySet, t *schema.Table, batch *Batch) {
	switch input := b.Plan.Input().(type) {
	case *Write:
		for _, key := range input.NewKeys {
			if key.Table == t {
				found.add(t, t.Key.Fit(b.Constant(key.Value)))
			}
		}
	case *Insert:
		found.isKnown = input.keepsToItsKeys() && batch.Rows <= maxKeys
		for i := 0; found.isKnown && i < len(batch.keys); i++ {
			found.add(t, t.Key.Fit(batch.keys[i]))
		}
	case *Gather:
		found.isKnown = input.Change != nil && !slices.ContainsFunc(input.Change.Targets, func(target Target) bool { return target.Moves })
	default:
		found.isKnown = false
	}
}

// keepsToItsKeys reports whether the statement writes no row but those with the shard keys that it lists.
func (in *Insert) keepsToItsKeys() bool {
	lacksKey := func(u schema.Unique) bool { return schema.IndexOf(u.Columns, in.Table.Key.Name) < 0 }
	return !in.Replace && !in.Upsert || in.NewKeys == nil && !slices.ContainsFunc(in.Table.Definition.Uniques, lacksKey)
}

// addPassing adds the keys of the rows that pass all of some filters. Those of any one filter will do.
func (b *Binding) addPassing(found *keySet, filters []*Filter) {
	for _, f := range filters {
		some := *found
		b.addPassingOne(&some, f)
		if some.isKnown {
			*found = some
			return
		}
	}
	found.isKnown = false
}

func (b *Binding) addPassingOne(found *keySet, f *Filter) {
	switch f.Op {
	case In:
		found.isKnown = found.isKnown && len(f.Values) <= maxKeys && (len(f.Values) == 1 || b.addEqual(new(schema.ShardSet), f, f.Table, f.Values))
		for i := 0; found.isKnown && i < len(f.Values); i++ {
			found.add(f.Table, b.key(f.Values[i]))
		}
	case AllOf:
		b.addPassing(found, f.Children)
	case AnyOf:
		for _, child := range f.Children {
			b.addPassingOne(found, child)
		}
	case Between, IsNull:
		found.isKnown = false
	}
}
