package program

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// A program may use sharded tables if all its statements have one value as their shard key: a parameter, or the key of
// its trigger's row. To see that, each statement is planned like a client's, with markers for the variables.

// Key is the parameter that keeps a procedure to one shard.
type Key struct {
	Index     int
	Parameter *schema.Column
	Tables    []*schema.Table // which are co-located
}

// A need is what one statement or call asks of a program's key.
type need struct {
	tables  []*schema.Table
	stores  []*schema.Column         // the columns and parameters that get the key
	isKeyed func(keys []string) bool // whether it stays with the rows of some variables, which are on one shard
}

// KeyOf returns the key of a stored procedure, or nil if it needs none.
func KeyOf(b *draft.Builder, d *schema.Database, name schema.ProgramName) (*Key, error) {
	return keyOfStored(b, d, []schema.ProgramName{name})
}

// keyOfStored is KeyOf for the last of some procedures, each of which calls the next.
func keyOfStored(b *draft.Builder, d *schema.Database, callers []schema.ProgramName) (*Key, error) {
	name := callers[len(callers)-1]
	stored, err := readStored(b, d, name)
	if err != nil {
		return nil, err
	}
	stored.Defining = b.Defining
	return readBody(stored, d).findKey(d.Programs[name].Charset, callers)
}

// KeyOfDefined is KeyOf for the procedure that the builder's statement defines.
func KeyOfDefined(b *draft.Builder, d *schema.Database) (*Key, error) {
	return readBody(b, d).findKey("", nil)
}

// CheckKeyed refuses a procedure that has a key, and also needs a table that only one shard has.
func CheckKeyed(f *draft.Dependencies, key *Key, name schema.ProgramName) error {
	if key != nil && f.Shards.Len() > 0 {
		return head{title: "the procedure " + name.Name}.refuse("its tables are on several shards")
	}
	return nil
}

func (p *body) findKey(charset string, callers []schema.ProgramName) (*Key, error) {
	needs, err := p.needs(callers)
	if needs == nil || err != nil {
		return nil, err
	}
	key := &Key{}
	for _, n := range needs {
		key.Tables = append(key.Tables, n.tables...)
	}
	for i, parameter := range p.parameters {
		name := p.variableAt(parameter.name)
		key.Index, key.Parameter = i, parameter.column(p.SQL, key.Tables[0].Key, charset)
		isConstant := parameter.isInput && !p.assigned[name] && p.variables[name] == 1
		if isConstant && key.Parameter != nil && meets(needs, key.Tables[0], key.Parameter, name) {
			return key, nil
		}
	}
	return nil, p.refuse(key.Tables[0].Name() + " is on several shards, and no one parameter of its key's type, left unchanged, is the key in every statement")
}

// meets reports whether some variables are the key of all that a program needs. They have the type of a column, and are placed as in a table.
func meets(needs []need, like *schema.Table, column *schema.Column, variables ...string) bool {
	return !slices.ContainsFunc(needs, func(n need) bool {
		isElsewhere := func(t *schema.Table) bool { return !t.ColocatedWith(like) }
		mayClip := func(stored *schema.Column) bool { return !stored.Holds(column) }
		return !n.isKeyed(variables) || slices.ContainsFunc(n.tables, isElsewhere) || slices.ContainsFunc(n.stores, mayClip)
	})
}

// checkUnsharded refuses a program that has no key, and yet uses a sharded table.
func checkUnsharded(b *draft.Builder, d *schema.Database) error {
	p := readBody(b, d)
	needs, err := p.needs(nil)
	if needs != nil {
		return p.refuse(needs[0].tables[0].Name() + " is on several shards")
	}
	return err
}

// needs returns one for each statement or call that uses a sharded table.
func (p *body) needs(callers []schema.ProgramName) (needs []need, err error) {
	for _, statement := range p.statements {
		n, err := p.needOf(statement)
		switch {
		case wire.Code(err) == mysql.ER_NO_SUCH_TABLE && p.Defining: // it is checked again when it is used
		case err != nil:
			return nil, err
		case n.tables != nil:
			needs = append(needs, n)
		}
	}
	for _, c := range p.calls {
		if slices.Contains(callers, c.name) {
			if err := p.checkRecursion(c.name); err != nil {
				return nil, err
			}
			continue
		}
		key, err := keyOfStored(p.Builder, p.database, append(slices.Clip(callers), c.name))
		if err != nil {
			return nil, err
		} else if key != nil {
			isKeyed := func(keys []string) bool {
				return key.Index < len(c.arguments) && slices.Contains(keys, c.arguments[key.Index])
			}
			needs = append(needs, need{key.Tables, []*schema.Column{key.Parameter}, isKeyed})
		}
	}
	return needs, nil
}

// checkRecursion refuses a procedure that leads back to itself, if it names a sharded table at any depth.
func (p *body) checkRecursion(name schema.ProgramName) error {
	reached := []schema.ProgramName{name}
	for i := 0; i < len(reached); i++ {
		stored, err := readStored(p.Builder, p.database, reached[i])
		if err != nil {
			return err
		}
		callee := readBody(stored, p.database)
		if callee.statements != nil {
			return p.refuse("it is recursive, and uses a sharded table")
		}
		for _, c := range callee.calls {
			if !slices.Contains(reached, c.name) {
				reached = append(reached, c.name)
			}
		}
	}
	return nil
}

func (p *body) needOf(statement sqltext.Span) (need, error) {
	bound, err := p.bind(statement)
	if err != nil {
		return need{}, err
	}
	planned, err := p.Build(p.alone(bound.Statement))
	if _, needsGather := errors.AsType[*plan.GatherNeeded](err); err != nil && !needsGather {
		return need{}, err
	}
	if err == nil {
		if insert, ok := planned.Input().(*plan.Insert); ok {
			return bound.needOfInsert(insert, p.head)
		}
		if choose, ok := planned.Action.(*plan.Choose); ok {
			write, _ := planned.Input().(*plan.Write)
			return bound.needOfRoute(&choose.Route, cmp.Or(write, &plan.Write{}), p.head)
		}
	}
	start := p.Source(syntax.Span(statement.From, min(statement.From+3, statement.To)))
	return need{}, p.refuse("the proxy cannot tell that its statement " + string(start) + " ... stays on one shard")
}

// alone starts on a statement in the program's database, without the session's tables and without triggers, which are checked by themselves.
func (p *body) alone(s *sqltext.Statement) *draft.Builder {
	d, session := *p.database, *p.Session
	d.Programs, session.Database = maps.Clone(d.Programs), d.Name
	maps.DeleteFunc(d.Programs, func(name schema.ProgramName, _ schema.Program) bool {
		return name.Kind != "FUNCTION" || p.kind == "FUNCTION"
	})
	b := p.For(s)
	b.Catalog, b.Session = &schema.Catalog{Databases: []*schema.Database{&d}}, &session
	return b
}

// isAmong reports whether a value is the marker of one of some variables.
func (s *boundStatement) isAmong(value sqltext.Cell, variables []string) bool {
	variable := s.variableOf(value)
	return variable == sourceKey || slices.Contains(variables, variable)
}

func (s *boundStatement) assignsOnly(assignments []plan.Assignment, keys []string) bool {
	return !slices.ContainsFunc(assignments, func(a plan.Assignment) bool { return !s.isAmong(s.CellOf(a.Value), keys) })
}

func (s *boundStatement) needOfInsert(insert *plan.Insert, h head) (need, error) {
	t := insert.Table
	if t.Definition.AutoIncrement() != nil {
		return need{}, h.refuse("it inserts into " + t.Name() + ", whose ids only the proxy can generate and check")
	} else if !t.Sharded() {
		return need{}, h.refuse(t.Name() + " is on several shards")
	}
	values, at := []sqltext.Cell{}, insert.Fields[0].Index
	note := func(cells []sqltext.Cell) {
		if at < len(cells) {
			values = append(values, cells[at])
		} else {
			values = append(values, sqltext.Cell{})
		}
	}
	var rows sqltext.RowScanner
	for _, cell := range insert.Cells {
		rows.Cells = append(rows.Cells, s.CellOf(cell))
	}
	if insert.Cells != nil {
		note(rows.Cells)
	} else {
		for rows.Reset(s.Statement, insert.Rows); rows.Next(); {
			note(rows.Cells)
		}
	}
	return need{[]*schema.Table{t}, []*schema.Column{t.Key}, func(keys []string) bool {
		return s.assignsOnly(insert.NewKeys, keys) && !slices.ContainsFunc(values, func(value sqltext.Cell) bool { return !s.isAmong(value, keys) })
	}}, nil
}

func (s *boundStatement) needOfRoute(route *plan.Route, write *plan.Write, h head) (n need, err error) {
	if write.NewIDs != nil {
		return n, h.refuse("it changes ids of " + write.NewIDs[0].Table.Name() + ", which only the proxy can check")
	}
	for _, reach := range route.Tables {
		n.tables = append(n.tables, reach.Table)
	}
	for _, key := range write.NewKeys {
		n.stores = append(n.stores, key.Table.Key)
	}
	n.isKeyed = func(keys []string) bool {
		keyed := make([]bool, len(route.Tables))
		for i, reach := range route.Tables {
			keyed[i] = s.narrowsTo(&plan.Filter{Op: plan.AllOf, Children: reach.Filters}, keys)
		}
		for _, f := range route.Follows {
			keyed[f.Follower] = keyed[f.Follower] || keyed[f.Leader]
		}
		return !slices.Contains(keyed, false) && s.assignsOnly(write.NewKeys, keys)
	}
	return n, nil
}

// narrowsTo reports whether only rows pass a filter whose key is one of some variables.
func (s *boundStatement) narrowsTo(f *plan.Filter, keys []string) bool {
	switch f.Op {
	case plan.In:
		return f.Values != nil && !slices.ContainsFunc(f.Values, func(value sqltext.Span) bool { return !s.isAmong(s.CellOf(value), keys) })
	case plan.AllOf:
		return slices.ContainsFunc(f.Children, func(child *plan.Filter) bool { return s.narrowsTo(child, keys) })
	case plan.AnyOf:
		return !slices.ContainsFunc(f.Children, func(child *plan.Filter) bool { return !s.narrowsTo(child, keys) })
	}
	return false
}
