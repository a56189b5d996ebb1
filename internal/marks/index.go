package marks

// An Index finds, among any number of writes, one that meets a touch. Each has an owner, which is not nil.
type Index[T any] struct {
	exact   map[place]*T
	byTable map[place]*T // without the key; without the table too, for any on the shard
}

type place struct {
	on    Peer
	table string
	key   uint32
}

// Add takes an owner's writes. Where those of several meet, the last is found.
func (x *Index[T]) Add(writes Writes, owner *T) {
	if x.exact == nil {
		x.exact, x.byTable = map[place]*T{}, map[place]*T{}
	}
	for on, footprint := range writes {
		for _, t := range footprint {
			if t.Table == "" {
				t.Key = 0
			}
			x.exact[place{on, t.Table, t.Key}] = owner
			x.byTable[place{on, t.Table, 0}], x.byTable[place{on: on}] = owner, owner
		}
	}
}

// Find returns the owner of a write that meets a touch of a shard, or nil.
func (x *Index[T]) Find(on Peer, t Touch) *T {
	if owner := x.exact[place{on: on}]; owner != nil {
		return owner
	}
	if t.Key == 0 || t.Table == "" {
		return x.byTable[place{on, t.Table, 0}]
	}
	if owner := x.exact[place{on, t.Table, t.Key}]; owner != nil {
		return owner
	}
	return x.exact[place{on, t.Table, 0}]
}
