package ddl

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/guard"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// No shard can compare its rows with another's. So before a unique key that lacks the shard key is made, or its
// values change, the held shards each sort the digests of their values, and this file merges those.

// newUniques returns the keys that are to hold over all shards after the change, and that no key implies before it.
func (r *trial) newUniques(d *plan.Define) (keys []schema.Unique) {
	before, after := r.tables(d)
	for _, key := range r.after.Uniques {
		parts := r.after.PartsOfKey(key)
		implies := func(old schema.Unique) bool {
			oldParts := r.before.PartsOfKey(old)
			isLost := func(was schema.Part) bool {
				return !slices.ContainsFunc(parts, func(is schema.Part) bool { return r.keepsPart(d, was, is) })
			}
			return (!before.IsLoose(oldParts) || holdsOverAll(before, old)) && !slices.ContainsFunc(oldParts, isLost)
		}
		if after.IsLoose(parts) && holdsOverAll(after, key) && !slices.ContainsFunc(r.before.Uniques, implies) {
			keys = append(keys, key)
		}
	}
	return keys
}

// holdsOverAll reports whether the proxy enforces a unique key that lacks the shard key.
func holdsOverAll(t *schema.Table, key schema.Unique) bool {
	return !t.Rule.LocalUnique || slices.ContainsFunc(t.NeededIndexes(), func(x *schema.Index) bool { return x.Unique && x.Name == key.Name })
}

// checkNewUniques fails as a server does if two rows would have one value. changed has the table's rows as they are about to be.
func (a *alteration) checkNewUniques(changed []*target) error {
	r := a.trials[a.targets[0]]
	for _, key := range r.newUniques(a.plan) {
		parts := r.after.PartsOfKey(key)
		value, err := a.shards.findTwice(changed, parts)
		if value != nil {
			return schema.Duplicate(a.plan.Table, key.Name, parts.Text(value), a.Statement.Dialect.MariaDB)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// A valueStream is one shard's values, in the order of their digests.
type valueStream struct {
	on      *shardConn
	columns []wire.Column
	head    []wire.Value // a digest, and the value's cells; nil after the last
}

// findTwice merges the values that some physical tables have in some parts, and returns one that comes twice, or nil.
func (shards shardConns) findTwice(targets []*target, parts schema.Parts) (value []wire.Value, err error) {
	var streams []*valueStream
	for _, on := range shards {
		defer on.Drain()
		streams = append(streams, &valueStream{on: on})
	}
	err = cmp.Or(guard.Each(streams, func(_ int, s *valueStream) error { return s.open(targets, parts) })...)
	for last := []byte(nil); err == nil; {
		streams = slices.DeleteFunc(streams, func(s *valueStream) bool { return s.head == nil })
		if len(streams) == 0 {
			break
		}
		least := slices.MinFunc(streams, func(s, other *valueStream) int { return bytes.Compare(s.head[0].Data, other.head[0].Data) })
		if bytes.Equal(least.head[0].Data, last) {
			return least.head[1:], nil
		}
		last = least.head[0].Data
		err = least.advance()
	}
	return nil, err
}

// digestOf returns SQL for bytes that are the same for equal values, and for no others.
func digestOf(parts schema.Parts) string {
	var digests []string
	for _, p := range parts {
		switch {
		case p.Column == nil || p.Column.Collation != "" && p.Column.Type != "enum" && p.Column.Type != "set":
			digests = append(digests, "LEFT("+schema.Part{Expression: p.SQL()}.Export()+", 32)")
		case p.Column.Type == "float" || p.Column.Type == "double": // whose zero has two signs
			digests = append(digests, schema.Hash("IF("+p.SQL()+" = 0, '0', "+p.Export()+")"))
		default:
			digests = append(digests, schema.Hash(p.Export()))
		}
	}
	return "CAST(" + schema.Hash("CONCAT("+strings.Join(digests, ", ")+")") + " AS BINARY(32))"
}

func (s *valueStream) open(targets []*target, parts schema.Parts) error {
	var known, selects []string
	for _, p := range parts {
		known = append(known, p.SQL()+" IS NOT NULL")
	}
	for _, t := range targets {
		if t.on == s.on {
			selects = append(selects, "SELECT "+digestOf(parts)+", "+parts.Exports()+" FROM "+sqltext.QuoteName(t.name)+" WHERE "+strings.Join(known, " AND "))
		}
	}
	err := s.on.adapt(ownVariables(s.on.job.Statement.Dialect))
	if err != nil || selects == nil {
		return err
	}
	n, err := s.on.Ask(wire.Query{SQL: []byte(strings.Join(selects, " UNION ALL ") + " ORDER BY 1" + allRows)})
	if err == nil {
		s.columns, err = s.on.ReadColumns(n)
	}
	if err != nil {
		return err
	}
	return s.advance()
}

func (s *valueStream) advance() error {
	s.head = nil
	payload, err := s.on.ReadRow()
	if payload == nil {
		return err
	}
	s.head, err = wire.ParseRow(nil, bytes.Clone(payload), s.columns, false)
	return err
}
