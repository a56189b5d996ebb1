package program

import (
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// A boundStatement is one of a program's, with a marker in the place of each variable.
type boundStatement struct {
	*sqltext.Statement
	variables []string // by marker
}

// sourceKey stands among the variables for the shard key of the table that an INSERT selects from.
const sourceKey = "the source's key"

// bind returns a statement as a client could send it. Markers also take the place of an INSERT's queries.
func (p *body) bind(statement sqltext.Span) (*boundStatement, error) {
	bound := &boundStatement{Statement: &sqltext.Statement{}}
	var text []byte
	columns, queries, done := p.assignedColumns(statement), p.queriesOf(statement), p.At(statement.From).Start
	for i := statement.From; i < statement.To; i++ {
		replaced, with := p.into(statement, i), " "
		switch startsQuery := len(queries) > 0 && queries[0].From == i; {
		case startsQuery && i == p.Find(statement, "SELECT"):
			selected := p.selected(queries[0])
			replaced, with = queries[0], " VALUES (?"+strings.Repeat(", ?", len(selected)-1)+") "
			bound.variables, queries = append(bound.variables, selected...), queries[1:]
		case startsQuery:
			replaced, with = queries[0], " ? "
			bound.variables, queries = append(bound.variables, ""), queries[1:]
		case replaced.Empty() && !columns[i] && p.isVariable(i):
			replaced, with = syntax.Span(i, max(i+1, p.EndOfName(i))), " ? "
			bound.variables = append(bound.variables, p.variableAt(i))
		}
		if !replaced.Empty() {
			text = append(append(text, p.Text[done:p.At(i).Start]...), with...)
			done, i = p.At(replaced.To-1).End, replaced.To-1
		}
	}
	return bound, bound.Read(append(text, p.Text[done:p.At(statement.To-1).End]...), p.Dialect)
}

// selected returns, for each column of a query, the variable that it is in every row, or "".
func (p *body) selected(query sqltext.Span) (variables []string) {
	from := p.Find(query, "FROM", "WHERE")
	list := syntax.Span(p.Skip(query.From+1, "DISTINCT"), from)
	key := p.keyOfSource(query, from)
	isOneBlock := p.Find(query, "UNION", "INTERSECT", "EXCEPT", "ROLLUP") == query.To
	for _, item := range p.Split(list) {
		item.To = p.Find(item, "AS")
		switch isName := p.IsName(item.From) && p.EndOfName(item.From) == item.To; {
		case p.Is(item.To-1, "*") && key != nil && isOneBlock:
			variables = append(variables, visibleColumns(p.database.Table(p.Name(from+1)))...)
		case p.Is(item.To-1, "*"): // so the places of the others are not known
			return []string{""}
		case isName && isOneBlock && p.isVariable(item.From):
			variables = append(variables, p.variableAt(item.From))
		case isName && isOneBlock && key != nil && strings.EqualFold(p.Name(item.To-1), key.Name):
			variables = append(variables, sourceKey)
		default:
			variables = append(variables, "")
		}
	}
	if variables == nil {
		return []string{""}
	}
	return variables
}

// keyOfSource returns the shard key of a query's only table, whose FROM is at the given token.
// It returns nil if the query may have a row without one of that table, as an aggregate gives.
func (p *body) keyOfSource(query sqltext.Span, from int) *schema.Column {
	where := p.Find(syntax.Span(from, query.To), "WHERE")
	isOneTable := p.Is(from, "FROM") && p.Skip(from+2, "AS")+1 >= where
	if !isOneTable || p.Calls(query, sqltext.Aggregate) {
		return nil
	}
	return p.database.Table(p.Name(from + 1)).Key
}

func visibleColumns(t *schema.Table) (variables []string) {
	for _, column := range t.Definition.Columns {
		switch {
		case column.Invisible:
		case column.Name == t.Key.Name:
			variables = append(variables, sourceKey)
		default:
			variables = append(variables, "")
		}
	}
	return variables
}

// isVariable reports whether a server would take the name at token i for a variable. It does so even if a column has that name.
func (p *body) isVariable(i int) bool {
	if p.At(i).Kind == sqltext.Marker || p.kind == "TRIGGER" && isRowField(p.SQL, i) {
		return true
	}
	isOther := p.Is(i+1, "(") || p.Is(i-1, "AS", "FROM", "JOIN", "INTO") || p.HasPhrase(i-2, "VALUES", "(") && p.Is(i-3, "=", "+", "-", ",", "(")
	return p.variables[p.variableAt(i)] > 0 && !isOther
}

// assignedColumns returns the tokens at which a write names the columns that it gives values.
func (p *body) assignedColumns(statement sqltext.Span) map[int]bool {
	columns := map[int]bool{}
	note := func(list sqltext.Span) {
		for _, item := range p.Split(list) {
			columns[item.From] = true
		}
	}
	rows := p.Find(statement, "VALUES", "VALUE", "SET", "SELECT")
	if open := p.Find(syntax.Span(statement.From, rows), "("); p.Is(statement.From, "INSERT", "REPLACE") && open < rows {
		note(p.Inside(open))
	}
	for i := statement.From; i < statement.To; i = p.After(i) {
		if p.Is(i, "SET") || p.HasPhrase(i-1, "KEY", "UPDATE") {
			rest := syntax.Span(i+1, statement.To)
			note(syntax.Span(rest.From, p.Find(rest, "WHERE", "ORDER", "LIMIT", "ON", "RETURNING")))
		}
	}
	return columns
}
