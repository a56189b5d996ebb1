package dml

import (
	"errors"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// An origin is where ON DUPLICATE KEY UPDATE takes a column's value from.
type origin uint8

const (
	computed origin = iota
	constant        // a literal or a parameter
	oldRow          // the same column of that
	newRow
	eitherRow // one of those two, by IF, IFNULL or COALESCE
)

// upsertWithSubqueries plans listed rows whose ON DUPLICATE KEY UPDATE reads tables. Each row's shard must have all that it reads.
func upsertWithSubqueries(b *draft.Builder, text *InsertText, body sqltext.Span) (plan.Action, error) {
	q, err := resolve.Statement(b, syntax.Span(0, text.Returning.From), body)
	if errors.Is(err, syntax.ErrNotParsed) || b.Plan.Splits != nil {
		return nil, errHasQuery(text)
	} else if err != nil {
		return nil, err
	}
	r, err := route.Of(q)
	if err != nil {
		return nil, err
	}
	mutate, err := insertRows(b, text)
	switch {
	case err != nil:
		return nil, err
	case r.Route.Tables == nil && r.Route.Pinned.Len() == 0: // they are global
		return mutate, nil
	}
	return &plan.Choose{Route: r.Route, One: mutate, Several: &plan.Replan{Why: plan.ErrUpsertSource}}, nil
}

// planUpsert notes what ON DUPLICATE KEY UPDATE does to the keys and the id. The old row's values and the new row's are
// on the shard already, and below the counter. Any other is checked when the statement runs.
func planUpsert(b *draft.Builder, insert *plan.Insert, text *InsertText, columns []string) error {
	t := text.Target.Table
	insert.MissesParents = checksParentsFirst(b.Plan.Database, t)
	for _, assignment := range b.Split(text.updates) {
		equals := b.Find(assignment, "=", ":=")
		column, value := t.Definition.Column(b.Name(equals-1)), syntax.Span(equals+1, assignment.To)
		if column == nil {
			continue
		}
		from := originOf(b.SQL, value, column.Name, text, columns)
		if from == oldRow {
			continue
		}
		insert.MissesParents = insert.MissesParents && !isInForeignKey(b.Plan.Database, t, column)
		if err := noteUpdate(insert, column, unwrap(b.SQL, value), from); err != nil {
			return err
		}
	}
	if insert.Rekeyed != nil {
		insert.Immobile = Immobility(b.Plan.Database, t, insert.Kept != nil && insert.Kept.ChecksOff)
	}
	return nil
}

func noteUpdate(insert *plan.Insert, column *schema.Column, value sqltext.Span, from origin) error {
	t := insert.Table
	isAsInserted := from == newRow || from == constant && column.AutoIncrement
	switch {
	case column.AutoIncrement && from == computed:
		return plan.RefuseNewID(column)
	case !hasPlainID(t) && changesIDKey(t, column) && (!isAsInserted || len(t.Definition.Uniques) > 1):
		return wire.Refuse("changing "+column.Name+" in ON DUPLICATE KEY UPDATE", "it is in a unique key that must hold over all shards", "use an UPDATE")
	case column.AutoIncrement && from == constant:
		insert.NewIDs = append(insert.NewIDs, value)
	}
	for _, level := range t.KeyedBy(column) {
		if from != newRow {
			insert.NewKeys = append(insert.NewKeys, plan.Assignment{Table: level, Value: value})
		}
		if from == newRow || from == constant { // ORMs repeat the new row's value
			insert.Rekeyed = append(insert.Rekeyed, level)
		}
	}
	return nil
}

// originOf looks at the value that a column is assigned. columns are those of the new row.
func originOf(s *syntax.SQL, value sqltext.Span, column string, text *InsertText, columns []string) origin {
	value = unwrap(s, value)
	if isConstant(s, value) {
		return constant
	}
	if choices := choicesOf(s, value); choices != nil {
		for _, choice := range choices {
			if from := originOf(s, choice, column, text, columns); from == computed || from == constant {
				return computed
			}
		}
		return eitherRow
	}
	isInserted := s.Is(value.From, "VALUES", "VALUE") && s.Is(value.From+1, "(") && s.After(value.From+1) == value.To
	if isInserted {
		value = s.Inside(value.From + 1)
	}
	if !s.IsName(value.From) || s.EndOfName(value.From) != value.To {
		return computed
	}
	name := s.Name(value.To - 1)
	isQualified := value.To-value.From > 1
	ofAlias := isQualified && text.alias != "" && s.Name(value.To-3) == text.alias
	renamed := slices.IndexFunc(s.Split(text.aliasColumns), func(item sqltext.Span) bool { return strings.EqualFold(s.Name(item.From), name) })
	if !isInserted && renamed >= 0 && renamed < len(columns) && (ofAlias || !isQualified && text.Target.Definition.Column(name) == nil) {
		name, ofAlias = columns[renamed], true
	}
	switch {
	case !strings.EqualFold(name, column) || ofAlias && renamed < 0 && !text.aliasColumns.Empty():
		return computed
	case isInserted || ofAlias:
		return newRow
	case isQualified && s.Name(value.To-3) != text.Target.Spelled: // the alias in another letter case, perhaps
		return computed
	}
	return oldRow
}

// choicesOf returns the values that a call of IF, IFNULL or COALESCE chooses from, or nil for any other expression.
func choicesOf(s *syntax.SQL, value sqltext.Span) []sqltext.Span {
	if !s.Is(value.From, "IF", "IFNULL", "COALESCE") || !s.Is(value.From+1, "(") || s.After(value.From+1) != value.To {
		return nil
	}
	arguments := s.Split(s.Inside(value.From + 1))
	if s.Is(value.From, "IF") && arguments != nil {
		return arguments[1:]
	}
	return arguments
}

// unwrap takes parentheses and LAST_INSERT_ID(...) off a value.
func unwrap(s *syntax.SQL, value sqltext.Span) sqltext.Span {
	open := s.Skip(value.From, "LAST_INSERT_ID")
	if s.Is(open, "(") && s.After(open) == value.To && !s.Inside(open).Empty() {
		return unwrap(s, s.Inside(open))
	}
	return value
}

// isConstant reports whether a value is a literal or a parameter, alone or behind a sign or an introducer.
func isConstant(s *syntax.SQL, value sqltext.Span) bool {
	return !value.Empty() && value.To-value.From <= 2 && s.At(value.To-1).Kind >= sqltext.Marker
}
