package enforce

import (
	"slices"

	"shardgate/internal/index"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// RootsOf locks the parents that have some keys, and returns the roots that their children must have.
func (e *Enforcer) RootsOf(l *schema.Lineage, keys []wire.Value) ([]wire.Value, error) {
	if l.ParentKey != nil && l.ParentKey == l.ParentRoot {
		return keys, nil
	}
	roots := slices.Repeat([]wire.Value{{Null: true}}, len(keys))
	if l.ParentKey == nil {
		return roots, nil
	}
	var values [][]wire.Value
	places := map[string]int{}
	for _, key := range keys {
		if _, exists := places[string(key.Data)]; !exists && !key.Null {
			places[string(key.Data)], values = len(values), append(values, []wire.Value{key})
		}
	}
	parents, err := e.findOrAwait(l, values)
	for i := 0; err == nil && i < len(keys); i++ {
		if !keys[i].Null && parents[places[string(keys[i].Data)]] != nil {
			roots[i] = rootOf(l, parents[places[string(keys[i].Data)]])
		}
	}
	return roots, err
}

// findOrAwait locks the parents that have some keys. For each that is missing, it leaves word in the key's entry that a child is waiting.
func (e *Enforcer) findOrAwait(l *schema.Lineage, values [][]wire.Value) ([]*Row, error) {
	key, root, x := schema.Parts{{Column: l.ParentKey}}, schema.Parts{{Column: l.ParentRoot}}, l.Index()
	parents, err := e.lockParents(l.Parent, key, values, root, make([]schema.Site, len(values)))
	if err != nil {
		return nil, err
	}
	if e.parents == nil {
		e.parents = map[string]*Row{}
	}
	wanted := index.Entries{}
	for i, parent := range parents {
		if parent != nil {
			e.parents[l.Parent.Name()+key.Equal(values[i])] = parent
		} else if x != nil {
			wanted.Add(x, values[i], slices.Repeat([]wire.Value{{Null: true}}, len(l.Parent.KeyColumns())))
		}
	}
	before, err := index.Enter(e.job, e.database, wanted)
	if err != nil || len(wanted) == 0 {
		return parents, err
	}
	sites := make([][]schema.Site, len(values)) // of those that have been stored meanwhile
	for i, value := range values {
		sites[i] = before[x.EntryName(value)].Sites(x)
	}
	return parents, e.lockParentsAt(Search{Table: l.Parent, Parts: root, SparesGaps: true}, key, values, sites, parents)
}

// rootOf gives the children of a root without a key the value that places it, since NULL is for rows without a parent.
func rootOf(l *schema.Lineage, parent *Row) wire.Value {
	part := schema.Part{Column: l.ParentRoot}
	root := parent.Get(schema.Parts{part})[0]
	if root.Null && l.ParentRoot.Name != schema.RootColumn {
		root, _ = part.Sought(l.ParentRoot.Fit(schema.Constant{Kind: schema.Null}))
	}
	return root
}

// followParents brings the rows that have got another parent to it. Their changes then tell of that too.
func (e *Enforcer) followParents(t *schema.Table, changes []Change) error {
	l := t.Lineage
	if l == nil {
		return nil
	}
	key, root := schema.Parts{{Column: l.Key}}, schema.Parts{{Column: l.Root}}
	var places []int
	var keys []wire.Value
	for i, c := range changes {
		if c.New != nil && c.Alters(key) {
			places, keys = append(places, i), append(keys, c.New.Get(key)[0])
		}
	}
	roots, err := e.RootsOf(l, keys)
	for n := 0; err == nil && n < len(places); n++ {
		c := &changes[places[n]]
		if !(Change{c.New, c.New.With(root, roots[n:n+1])}).Alters(root) {
			continue
		}
		var moved []Change
		moved, err = e.rewrite(t, root, []group{{c.New.Query(t), []*Row{c.New}, roots[n : n+1]}})
		if err == nil {
			c.New = moved[0].New
		}
	}
	return err
}

// bringChildren follows the write of some parents. It fetches their children from wherever those have been.
func (e *Enforcer) bringChildren(t *schema.Table, changes []Change, before index.Entries) error {
	for _, l := range t.Heirs {
		if l.ParentKey == l.ParentRoot {
			continue
		}
		key, root := schema.Part{Column: l.Key}, schema.Part{Column: l.Root}
		s := Search{Table: l.Child, Parts: l.Child.WatchedParts(), Use: xa.Lock, SparesGaps: true}
		var groups []group
		for _, c := range changes {
			if c.New == nil || !c.Alters(schema.Parts{{Column: l.ParentKey}, {Column: l.ParentRoot}}) {
				continue
			}
			value, newRoot := c.New.Get(schema.Parts{{Column: l.ParentKey}}), rootOf(l, c.New)
			condition := key.Equals(value[0]) + " AND (" + root.Equals(newRoot) + ") IS NOT TRUE"
			for _, site := range childSites(l, value, before) {
				groups, s.Queries = append(groups, group{Query: Query{site, condition}, cells: []wire.Value{newRoot}}), append(s.Queries, Query{site, condition})
			}
		}
		groups, err := e.fill(s, groups)
		if err == nil && groups != nil {
			e.parents = nil
			err = e.reassign(l.Child, schema.Parts{root}, groups)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func childSites(l *schema.Lineage, key []wire.Value, before index.Entries) []schema.Site {
	if x := l.Index(); x != nil && l.Child.Key == l.Root {
		return before[x.EntryName(key)].ChildSites(l)
	}
	return sitesByKeys(l.Child, nil) // a move is about to place it by its roots
}
