package program

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// A boundStatement is one of a program's, with a marker in the place of each variable.
type boundStatement struct {
	*sqltext.Statement
	variables []string // by marker
}

// sourceKey stands among the variables for the shard key of a table that an INSERT selects from.
const sourceKey = "the source's key"

// bind returns a statement as a client could send it. Markers also take the place of an INSERT's queries.
func (p *body) bind(statement sqltext.Span) (*boundStatement, error) {
	bound := &boundStatement{Statement: &sqltext.Statement{}}
	var text []byte
	columns, queries, done := p.assignedColumns(statement), p.queriesOf(statement), p.At(statement.From).Start
	aliases, rows := p.aliases(statement), p.Find(statement, "VALUES", "VALUE", "SET", "DUPLICATE")
	for i := statement.From; i < statement.To; i++ {
		replaced, with := p.into(statement, i), " "
		switch {
		case len(queries) > 0 && queries[0].From < rows && p.parenthesized(queries[0]).From == i:
			selected := p.selected(queries[0])
			replaced, with = p.parenthesized(queries[0]), " VALUES (?"+strings.Repeat(", ?", len(selected)-1)+") "
			bound.variables, queries = append(bound.variables, selected...), queries[1:]
		case len(queries) > 0 && queries[0].From == i:
			replaced, with = queries[0], " ? "
			bound.variables, queries = append(bound.variables, ""), queries[1:]
		case replaced.Empty() && !columns[i] && !aliases[i] && p.isVariable(i):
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

// parenthesized returns a span with the parentheses around it.
func (p *body) parenthesized(inner sqltext.Span) sqltext.Span {
	for p.Is(inner.From-1, "(") && p.Is(inner.To, ")") {
		inner = syntax.Span(inner.From-1, inner.To+1)
	}
	return inner
}

// selected returns, for each column of a query, the variable that it is in every row, or "".
func (p *body) selected(query sqltext.Span) (variables []string) {
	bound, err := p.bind(query)
	if err != nil {
		return []string{""}
	}
	for _, column := range p.Describe(p.alone(bound.Statement)) {
		variable := ""
		if column.IsKey {
			variable = sourceKey
		} else if !column.Tokens.Empty() {
			variable = bound.variableOf(bound.CellOf(column.Tokens))
		}
		variables = append(variables, variable)
	}
	if variables == nil {
		return []string{""}
	}
	return variables
}

// variableOf returns the variable whose marker a value is, or "".
func (s *boundStatement) variableOf(value sqltext.Cell) string {
	if i := slices.Index(s.Markers, value.Start); i >= 0 && value.Tokens == 1 {
		return s.variables[i]
	}
	return ""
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

// aliases returns the tokens at which a statement's select lists name their columns. Without AS, only the parser can tell.
func (p *body) aliases(statement sqltext.Span) map[int]bool {
	aliases, s := map[int]bool{}, syntax.New(p.Statement)
	defer s.ReleaseParsers()
	for i := statement.From; i < statement.To; i++ {
		if !s.Is(i, "SELECT") {
			continue
		}
		list := syntax.Span(i, s.Find(syntax.Span(i, statement.To), "FROM", "INTO", "WHERE", "UNION", "INTERSECT", "EXCEPT", ")"))
		tree, _, _ := s.Parse(list) // a list that it rejects has the statement refused
		query, ok := tree.(*ast.SelectStmt)
		for n, item := range s.Split(list) {
			aliases[item.To-1] = ok && n < len(query.Fields.Fields) && query.Fields.Fields[n].AsName.O != ""
		}
	}
	return aliases
}
