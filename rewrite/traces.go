package rewrite

import (
	"cmp"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A statement that sets variables, takes named locks or calls stored functions must have one connection do all of that.

func (p *planner) leaves() *plan.Traces {
	if p.plan.Leaves == nil {
		p.plan.Leaves = &plan.Traces{}
	}
	return p.plan.Leaves
}

// userVariable returns the name under which a session keeps the variable at token i.
func (p *planner) userVariable(i int) (string, error) {
	_, name := p.Variable(i)
	if name = "@" + name; strings.ContainsAny(name, "\\'\"`") || !sqltext.IsASCII([]byte(name)) {
		return "", wire.Refuse("the variable name "+name, "it cannot be copied to other connections", "use letters, digits and underscores")
	}
	return name, nil
}

func (p *planner) leaveVariable(i int) error {
	name, err := p.userVariable(i)
	p.leaves().Variables = append(p.leaves().Variables, name)
	return err
}

func (p *planner) namedLock(function string, call sqltext.Span) {
	p.leaves().NamedLocks = true
	arguments := p.Inside(call.From + 1)
	name := span(arguments.From, p.Find(arguments, ","))
	value := plan.Wrap(function+"(", plan.Source(arguments), ")")
	if !name.Empty() {
		value = plan.Join(plan.Wrap(function+"(", plan.ClientLock(plan.Source(name), p.Dialect), ""), plan.Source(span(name.To, call.To)))
	}
	switch function {
	case "GET_LOCK":
		if len(p.leaves().Taken) < maxRepeated && name.To-name.From < maxRepeated && p.canRepeat(name) {
			p.leaves().Taken = append(p.leaves().Taken, plan.ClientLock(plan.Source(name), p.Dialect))
		} else {
			p.leaves().TakesOthers = true
		}
	case "IS_USED_LOCK": // which gives the id of a backend connection; that of another proxy is raised above any session's
		elsewhere := plan.Wrap(" ELSE ", value, " + (1 << 32) END AS UNSIGNED)")
		value = plan.Join(plan.Wrap("CAST(CASE ", value, " WHEN 0 THEN NULL"), plan.Template{{Kind: plan.LockHolders}}, elsewhere)
	case "RELEASE_ALL_LOCKS": // among which is the connection's own
		value = plan.Wrap("(", value, " - 1)")
	}
	p.substitute(call, value)
}

// maxRepeated bounds the names of locks that are computed again, and the tokens of each.
const maxRepeated = 50

// canRepeat reports whether an expression would have the same value if it were selected by itself after the statement.
func (p *planner) canRepeat(value sqltext.Span) bool {
	for i := value.From; i < value.To; i++ {
		class, _ := p.Call(i)
		if p.IsName(i) && class != sqltext.Pure && class != sqltext.Session && !isIntroducer(p.Statement, i) && !p.Is(i, "NULL") ||
			p.Tokens[i].Kind == sqltext.UserVariable && p.mayAssign(i) {
			return false
		}
	}
	return !value.Empty()
}

// mayAssign reports whether the statement may set the user variable at token i.
func (p *planner) mayAssign(i int) bool {
	_, name := p.Variable(i)
	for n, into := 0, p.Find(p.All(), "INTO"); n < len(p.Tokens); n++ {
		if p.Tokens[n].Kind == sqltext.UserVariable && (p.Is(n+1, ":=") || into < n && n < endOfInto(p.Statement, into)) {
			if _, other := p.Variable(n); other == name {
				return true
			}
		}
	}
	return false
}

// assigns reports whether a value that the statement sets could be read by a later row of it.
func (p *planner) assigns() bool {
	return p.setsInsertID > 0 || p.functions != nil && p.functions.variables != nil || p.plan.Leaves != nil && p.mentions(p.All(), ":=")
}

// confine keeps an action to one connection if it must be, and refuses those that cannot be.
func (p *planner) confine(action plan.Action) error {
	if p.plan.Leaves == nil && p.functions == nil {
		return nil
	}
	leaves, calls := *cmp.Or(p.plan.Leaves, &plan.Traces{}), *cmp.Or(p.functions, &footprint{})
	refusal := wire.Refuse("assignments, named locks or stored functions in this statement",
		"one server must do them, and see all the rows", "use them in a statement of their own, or restrict it to one shard")
	if leaves.NamedLocks {
		first := p.catalog.Databases[0]
		if p.plan.Database != nil && p.plan.Database != first || p.functions != nil && p.session.Database != first.Name {
			return refusal
		}
		p.plan.Database = first
		calls.shards.Add(schema.Home)
	}
	var fits bool
	switch a := action.(type) {
	case *readDraft:
		fits = !a.Variables
		a.route.Pinned.Unite(&calls.shards)
		a.NoTables, a.Shares = a.NoTables && calls.tables == nil, a.Shares || calls.tables != nil
		if onlyCounts := leaves.Variables == nil && !leaves.InsertID && !leaves.NamedLocks && p.functions == nil; onlyCounts && a.merge != nil && a.merge.Grouping == nil && !a.Locks {
			a.merge.Sequence, a.merge.Paging, a.merge.NoPaging = nil, nil, "all the rows are counted"
		} else {
			a.merge, a.refusal = nil, refusal
		}
	case *writeDraft:
		fits, a.refusal = a.Global == nil, refusal
		if a.route.Pinned.Unite(&calls.shards); leaves.InsertID { // which is then read back in any case
			a.InsertID = plan.NeverGenerated
		}
	case *plan.Mutate:
		in, isInsert := a.Input.(*plan.Insert)
		if !isInsert {
			fits, p.plan.Leaves = true, nil
			break
		}
		fits = leaves.Variables == nil && !leaves.NamedLocks && calls.tables == nil && (p.functions == nil || in.Table.Sharded()) &&
			(!leaves.InsertID || p.setsInsertID > p.onDuplicate())
	case *plan.Gather:
		fits = !leaves.NamedLocks && calls.tables == nil && (p.functions == nil || len(p.databases) == 1 && !readsListings(a))
	case *plan.Set:
		fits = len(a.Own) == 0 && !leaves.NamedLocks && calls.tables == nil
	case *plan.Call:
		fits = !leaves.NamedLocks && (calls.shards.Len() == 0 || calls.shards == schema.Only(a.Shard))
	case *plan.Expand: // what they become is planned in its turn
		fits, p.plan.Leaves = true, nil
	case *plan.Define:
		fits = p.plan.Leaves == nil && calls.tables == nil
	}
	if !fits {
		return refusal
	}
	return nil
}
