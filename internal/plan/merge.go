package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Merge says how the rows of several shards become one result.
//
// A column of Part is given by its place among the hidden ones; the client's own come before, at negative places.
type Merge struct {
	node
	Access
	OneRow      bool // it locks one row at most, over all shards
	SkipsLocked bool

	Part   Template  // the SQL for each shard
	Hidden int       // how many columns Part adds after the client's
	Order  []SortKey // that Part's rows arrive in
	Limit  Limit

	Grouping *Grouping // nil unless a group can have rows on several shards
	Sequence []int     // if not nil, all rows of each of these shards come before all of the next
	Paging   *Paging
	NoPaging string // why Paging is nil
}

// SortKey is one item of an order, as hidden columns show it.
type SortKey struct {
	Column     int
	Form       KeyForm
	Collation  string // of a key of the form Weights
	Descending bool
}

// KeyForm says what a key's hidden columns hold.
type KeyForm uint8

// The values of KeyForm.
const (
	Plain     KeyForm = iota // a number, a time or bytes
	Weights                  // WEIGHT_STRING of a text
	Untyped                  // an expression, its WEIGHT_STRING and its COLLATION; the result tells its type
	Unweighed                // an expression alone, which can be compared only if it turns out to be a number or a time
)

// Limit locates the numbers of a LIMIT clause. A missing one has an empty span.
type Limit struct{ Offset, Count sqltext.Span }

// Grouping folds the shards' rows of each group into one. It serves DISTINCT too.
type Grouping struct {
	Keys       int // how many of the first keys of Merge.Order tell groups apart; without any, there is one group
	Visible    int // how many columns the client's select list has
	Aggregates []Aggregate
	Resort     []SortKey // the client's order, unless the groups come in it already

	Distinct     bool // the groups are the rows of SELECT DISTINCT
	Finer        bool // for a DISTINCT aggregate, the shards make smaller groups than the client asked for
	HasPlain     bool // some columns are not aggregates; they are taken from a group's first row
	RowCount     int  // with HasPlain and no keys, the column of COUNT(*), since a shard without rows sends one too
	LimitsShards bool // n groups need at most n rows of each shard
}

// Aggregate is one aggregate function. Its column holds a shard's partial result, and then the whole.
type Aggregate struct {
	Function AggregateFunction
	Column   int

	Key        SortKey // for Min and Max: what is compared
	Extreme    int     // and the column of the value
	Sum, Count int     // for Sum and Average: the partial sum with all its digits, and how many values it has
	FloatSum   int     // in place of Sum, if the result turns out to be a DOUBLE
	Divided    bool    // the values come from a division, and so have more digits than they show

	Distinct []SortKey // a partial result counts only the first time that these have their values
	Sorted   bool      // and equal values arrive together
}

// AggregateFunction is the kind of an Aggregate.
type AggregateFunction uint8

// The values of AggregateFunction.
const (
	Count AggregateFunction = iota
	Sum
	Average
	Min
	Max
	BitAnd
	BitOr
	BitXor
)

// CountsRepeats reports whether DISTINCT, where the function may have it, changes its result.
func (f AggregateFunction) CountsRepeats() bool { return f == Count || f == Sum || f == Average }

// Paging finds a deep page with queries for keys and counts, before any row of it is fetched.
// Its templates have a Bounds piece among their conditions.
type Paging struct {
	Probe   Template // the hidden columns of the row at RowOffset, then a literal for each key
	Count   Template
	Fetch   Template // like Merge.Part
	Hidden  int
	Order   []SortKey // no two rows of a shard are equal in it
	Keys    []PageKey // one for each of Order
	Indexed bool      // an index gives the order
}

// PageKey says how to compare a column with a value of it that a probe has returned.
type PageKey struct {
	SQL      string
	Nullable bool
	Literal  LiteralForm
	Charset  string // for TextLiteral
}

// LiteralForm says how a probe's bytes become SQL.
type LiteralForm uint8

// The values of LiteralForm.
const (
	NumberLiteral LiteralForm = iota
	FloatLiteral
	TimeLiteral
	DateLiteral // only if the calendar has it
	TextLiteral
)

// Strategy is a way to run a Merge.
type Strategy uint8

// The values of Strategy.
const (
	AllAtOnce Strategy = iota
	InSequence
	TwoPhase
)

// unindexedFactor puts off two-phase paging where each of its dozen rounds has to sort.
const unindexedFactor = 100

// Choice is how one execution of a Merge runs.
type Choice struct {
	Strategy
	Offset, Count uint64
	Sites         []schema.Site // in the order in which InSequence reads them
	Why           string        // an offset is not found in two phases
}

// StrategyFor picks the cheapest exact one for the bound values.
func (b *Binding) StrategyFor(m *Merge, sites []schema.Site, repeatable bool) (c Choice, err error) {
	c.Sites = sites
	c.Offset, c.Count, err = b.Window(m.Limit)
	if c.Count == 0 {
		c.Offset = 0
	}
	least := uint64(b.Tuning.TwoPhaseOffset)
	switch {
	case c.Offset == 0:
	case m.Paging == nil:
		c.Why = m.NoPaging
	case c.Offset < least:
		c.Why = fmt.Sprintf("an offset under %d is cheaper to skip", least)
	case !m.Paging.Indexed && c.Offset < least*unindexedFactor:
		c.Why = fmt.Sprintf("no index gives this order, so an offset under %d is cheaper to skip", least*unindexedFactor)
	case !repeatable:
		c.Why = "the transaction is not REPEATABLE READ, so it has no snapshot"
	default:
		c.Strategy = TwoPhase
		return c, err
	}
	switch {
	case m.Sequence != nil && !SharesShard(sites):
		c.Strategy, c.Sites = InSequence, slices.Clone(sites)
		place := func(shard int) uint { return uint(slices.Index(m.Sequence, shard)) } // one without a range comes last
		slices.SortStableFunc(c.Sites, func(a, b schema.Site) int { return cmp.Compare(place(a.Shard), place(b.Shard)) })
	case m.Locks && m.Order == nil && m.Grouping == nil && c.IsLimited() && !m.OneRow: // so that it locks no more rows than it returns
		c.Strategy = InSequence
	}
	return c, err
}

// IsLimited reports whether the result may end before the shards' rows do.
func (c Choice) IsLimited() bool { return c.Count != math.MaxUint64-c.Offset }

// RowsPerShard is how many rows of each shard the result can need.
func (c Choice) RowsPerShard(m *Merge) uint64 {
	if m.Grouping != nil && !m.Grouping.LimitsShards {
		return math.MaxUint64
	}
	return c.Offset + c.Count
}
