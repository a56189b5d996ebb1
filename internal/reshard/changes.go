package reshard

import "shardgate/internal/schema"

// maxChanges bounds the changed rows that are remembered. Past it, their tables are verified again instead.
const maxChanges = 200_000

// A selector picks rows of a moving table by some columns. With none, it stands for the whole table.
type selector struct {
	table   *table
	columns []*schema.Column
}

// changes has, for each selector, the values of rows that may differ from their copies. nil values stand for all.
type changes map[*selector]map[tuple]bool

func (c changes) add(s *selector, values tuple) {
	switch known, seen := c[s]; {
	case s.columns == nil || values == "" || len(known) >= maxChanges:
		c[s] = nil
	case !seen:
		c[s] = map[tuple]bool{values: true}
	case known != nil:
		known[values] = true
	}
}

func (c changes) has(s *selector) bool {
	_, isChanged := c[s]
	return isChanged
}

func (c changes) absorb(other changes) {
	for s := range other {
		c.absorbOne(s, other)
	}
}

func (c changes) absorbOne(s *selector, other changes) {
	tuples, isChanged := other[s]
	if isChanged && tuples == nil {
		c.add(s, "")
	}
	for values := range tuples {
		c.add(s, values)
	}
}
