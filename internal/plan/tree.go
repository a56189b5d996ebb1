package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Node is a part of the tree of a read or a write: a Choose, Locate, Direct, Merge, Gather, Mutate, Expand or Replan.
type Node interface {
	Action
	isNode()
}

type node struct{ action }

func (node) isNode() {}

// Choose finds the sites that a statement's values lead to, and runs one of its children on them.
type Choose struct {
	node
	Route   Route
	One     Node // for one site, or for none, as any shard then has the answer
	Several Node
}

// Locate is for a statement that locks rows by their ids, which do not tell their shards. Where the locks would last, it finds
// those first, and runs one of its children there. On any other shard, the statement would lock the gap into which new rows go.
type Locate struct {
	node
	Table        *schema.Table
	IDs          []sqltext.Span
	Deletes      bool
	One, Several Node
}

// maxLocated bounds the query that finds them.
const maxLocated = 1000

// IDsOf returns the distinct ids in order, or nil unless they are a few plain integers.
func (b *Binding) IDsOf(l *Locate) (ids []schema.ID) {
	for _, span := range l.IDs {
		value := b.Constant(span).AsInteger()
		if value.Kind != schema.Integer || len(ids) == maxLocated {
			return nil
		}
		ids = append(ids, l.Table.Definition.AutoIncrement().ID(value))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Access is what a read needs of its shards.
type Access struct {
	Locks    bool
	Shares   bool // some of its locks may be shared ones
	NoTables bool // it needs no transaction
}

// Direct has one site answer a read. The rows are relayed undecoded, unless they describe the backend.
type Direct struct {
	node
	Access
	Variables  bool // it is SHOW VARIABLES, where the session's autocommit must show
	HasDefiner bool // it is a SHOW CREATE that names the backend's account

	HidesRoot bool // it describes a table that has schema.RootColumn

	// In a database with split tables, these may name a physical one.
	ShowsCreate, ShowsIndexes bool
}

// Mutate changes rows.
type Mutate struct {
	node
	Input Input
}

// Input says which rows a Mutate changes, and how. It is one of:
//   - an *Insert, whose rows the statement lists;
//   - a *Load, whose rows are in the client's file;
//   - a *Write, whose rows each shard finds by itself;
//   - a *Gather, which finds them on copies.
type Input interface{ isInput() }

func (*Insert) isInput() {}
func (*Load) isInput()   {}
func (*Write) isInput()  {}
func (*Gather) isInput() {}

// Expand is a statement that is run in other words: with a view written out, or a CTE repeated.
type Expand struct {
	node
	SQL    Template
	Silent bool // the client hears of no affected rows
}

// Replan stands for the statement's gathered plan. That is made only when it is needed, as it costs more than all the rest.
type Replan struct {
	node
	Why error // the client's error, if the statement cannot be gathered
}

// GatherNeeded is the error of a node that cannot answer for its values or its rows, and has changed nothing.
// Only this error has a statement gathered.
type GatherNeeded struct {
	Why error // as in Replan
}

func (e *GatherNeeded) Error() string { return e.Why.Error() }
func (e *GatherNeeded) Unwrap() error { return e.Why }

// NeedsGather returns a GatherNeeded. Its arguments are those of wire.Refuse.
func NeedsGather(construct, reason, remedy string) error {
	return &GatherNeeded{wire.Refuse(construct, reason, remedy)}
}

// Simplest returns the plan's action, or for a Choose its node for one site.
func (p *Plan) Simplest() Action {
	if choose, ok := p.Action.(*Choose); ok {
		return choose.One
	}
	return p.Action
}

// Input returns that of a write, or nil.
func (p *Plan) Input() Input {
	if mutate, ok := p.Simplest().(*Mutate); ok {
		return mutate.Input
	}
	return nil
}

// IsTree reports whether the plan is that of a read or a write.
func (p *Plan) IsTree() bool {
	_, is := p.Action.(Node)
	return is
}

// Gather returns the plan's Gather, whether it is of a read or a write, or nil.
func (p *Plan) Gather() *Gather {
	if g, ok := p.Action.(*Gather); ok {
		return g
	}
	g, _ := p.Input().(*Gather)
	return g
}

// Route returns that of a Choose or a Gather, or nil.
func (p *Plan) Route() *Route {
	if choose, ok := p.Action.(*Choose); ok {
		return &choose.Route
	}
	if g := p.Gather(); g != nil {
		return &g.Route
	}
	return nil
}

// LocksRows reports whether a tree that has a Route locks some of the rows that it reads, at any isolation level.
func (p *Plan) LocksRows() bool {
	if direct, ok := p.Simplest().(*Direct); ok {
		return direct.Locks || direct.Shares
	}
	return p.Gather() == nil || p.Gather().Locks
}

// Pinned returns the shards of the statement's tables that are whole.
func (p *Plan) Pinned() schema.ShardSet {
	if insert, ok := p.Input().(*Insert); ok && insert.Table.Whole() {
		return insert.Table.Holders
	}
	if r := p.Route(); r != nil {
		return r.Pinned
	}
	return schema.ShardSet{}
}
