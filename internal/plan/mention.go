package plan

import (
	"slices"

	"shardgate/internal/schema"
)

// Mention is a table as one place in a gathered statement names it, with what is known about its rows that matter.
type Mention struct {
	Table    *schema.Table
	Fragment int
	From     Template // the table under its alias

	Where      Template // its filters, each followed by AND
	PlainWhere Template // those of them that have no subquery
	Narrowing  Narrowing
	Share      float64 // a guess of the rows that pass those of its filters about which no index can tell

	Links []Link
}

// Narrowing is the best that a mention's filters do.
type Narrowing uint8

// The values of Narrowing. The last three compare columns with values that the statement lists.
const (
	Unfiltered Narrowing = iota
	Filtered
	ByIndex
	ByShardKey
	ByUniqueKey
)

// Link says that a mention's rows matter only if a column equals one in a row of another.
type Link struct {
	Own, Other LinkEnd
	To         *Mention
	Positions  []int // of the other column's values in its fragment, or nil if they cannot be had from there
	IsBeside   bool  // a row's partners are at its own site

	Keyed []*schema.Table // the table if its own column is the shard key, and the split if it is that one's
	Way   Way             // by which its values can be looked up instead, if that has an Index
}

// LinkEnd is one of a link's columns.
type LinkEnd struct {
	SQL                 string // that names it
	IsIndexed, IsUnique bool
}

// Links visits those of a fragment's mentions that lead to other fragments.
func (f *Fragment) Links(visit func(*Link) bool) {
	for _, m := range f.Mentions {
		for i := range m.Links {
			if m.Links[i].To.Fragment != m.Fragment && !visit(&m.Links[i]) {
				return
			}
		}
	}
}

// FindsFewRows reports whether the statement gives the values of a unique key, so that the fragment waits for no other.
func (f *Fragment) FindsFewRows() bool {
	return slices.ContainsFunc(f.Mentions, func(m *Mention) bool { return m.Narrowing == ByUniqueKey })
}

// CanBeConfined reports whether the keys of other fragments could keep it to some of its sites.
func (f *Fragment) CanBeConfined() bool {
	for link := range f.Links {
		if link.Positions != nil && (link.Keyed != nil || link.Way.Index != nil) {
			return true
		}
	}
	return false
}
