package program

import (
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// A body is the statements of a program, as far as they bear on sharded tables.
// Variables go by their names in lower case, and the fields of a trigger's rows by names such as "new.id".
type body struct {
	*draft.Builder
	head
	database *schema.Database

	variables  map[string]int  // how often each is declared
	assigned   map[string]bool // those that it may change
	statements []sqltext.Span  // those that name a sharded table, and such subqueries outside statements
	calls      []call
}

// A call is that of a stored procedure.
type call struct {
	name      schema.ProgramName
	arguments []string // the variables, or "" for other expressions
}

func readBody(b *draft.Builder, d *schema.Database) *body {
	p := &body{Builder: b, head: readHead(b.SQL), database: d, variables: map[string]int{}, assigned: map[string]bool{}}
	for _, parameter := range p.parameters {
		p.declare(parameter.name)
	}
	for i := p.body; i < len(b.Tokens); {
		i = p.read(i)
	}
	return p
}

func (p *body) declare(i int) { p.variables[strings.ToLower(p.Name(i))]++ }

// read notes what starts at token i, and returns the token at which to go on.
func (p *body) read(i int) int {
	rest := func() sqltext.Span { return syntax.Span(i, p.Find(syntax.Span(i, len(p.Tokens)), ";", ")")) }
	isWrite := p.Is(i, "INSERT", "REPLACE") && !p.Is(i+1, "(") || p.Is(i, "UPDATE", "DELETE")
	switch {
	case isWrite || p.Is(i, "SELECT", "WITH", "TABLE"):
		statement := rest()
		p.addStatement(statement)
		return statement.To
	case p.Is(i, "DECLARE"):
		p.declare(i + 1)
		for n := i + 2; p.Is(n, ","); n += 2 {
			p.declare(n + 1)
		}
	case p.Is(i, "FOR") && p.Is(i+2, "IN"):
		p.declare(i + 1)
	case p.Is(i, "CURSOR") && p.Is(i+1, "("):
		for _, item := range p.Split(p.Inside(i + 1)) {
			p.declare(p.Skip(item.From, "IN"))
		}
	case p.Is(i, "SET", "INTO"):
		p.assignEach(syntax.Span(i+1, rest().To))
	case p.Is(i, "DIAGNOSTICS", "FETCH"):
		for n, end := i, rest().To; n < end; n++ {
			p.assigned[p.variableAt(n)] = true
		}
	case p.Is(i, "CALL"):
		p.addCall("PROCEDURE", p.EndOfName(i+1))
	case p.IsName(i) && p.Is(i+1, "("): // on MariaDB, a function can have OUT parameters too
		p.addCall("FUNCTION", i+1)
	}
	return i + 1
}

// variableAt returns the name of what token i would be as a variable, or "".
func (p *body) variableAt(i int) string {
	switch {
	case p.kind == "TRIGGER" && isRowField(p.SQL, i):
		return strings.ToLower(p.Name(i) + "." + p.Name(i+2))
	case p.IsName(i) && !p.Is(i-1, "."):
		return strings.ToLower(p.Name(i))
	}
	return ""
}

func (p *body) assignEach(list sqltext.Span) {
	for _, item := range p.Split(list) {
		p.assigned[p.variableAt(item.From)] = true
	}
}

func (p *body) addStatement(statement sqltext.Span) {
	namesSharded := false
	for i := statement.From; i < statement.To; i++ {
		if into := p.into(statement, i); !into.Empty() {
			p.assignEach(syntax.Span(into.From+1, into.To))
		}
		namesSharded = namesSharded || p.IsName(i) && p.database.Table(p.Name(i)).Sharded()
	}
	if !namesSharded {
		return
	}
	p.statements = append(p.statements, statement)
	for _, query := range p.queriesOf(statement) {
		p.addStatement(query)
	}
}

// queriesOf returns the query and the subqueries of an INSERT, without their parentheses. They are judged apart from it.
func (p *body) queriesOf(insert sqltext.Span) (queries []sqltext.Span) {
	if !p.Is(insert.From, "INSERT", "REPLACE") {
		return nil
	}
	for i := insert.From; i < insert.To; i++ {
		if p.Is(i, "SELECT") {
			end := p.Find(syntax.Span(i, insert.To), ")", "DUPLICATE", "RETURNING")
			if p.Is(end, "DUPLICATE") {
				end--
			}
			queries, i = append(queries, syntax.Span(i, end)), end
		}
	}
	return queries
}

// into returns the INTO clause of a query, if that starts at token i.
func (p *body) into(statement sqltext.Span, i int) sqltext.Span {
	end := i
	for lead := "INTO"; p.Is(end, lead) && !p.Is(statement.From, "INSERT", "REPLACE"); lead = "," {
		end = max(end+2, p.EndOfName(end+1))
	}
	return syntax.Span(i, end)
}

// addCall notes a call whose arguments start at token open. It may change the variables that it passes for anything but IN parameters.
func (p *body) addCall(kind string, open int) {
	c := call{name: schema.ProgramName{Kind: kind, Name: strings.ToLower(p.Name(open - 1))}}
	callee, err := readStored(p.Builder, p.database, c.name)
	if err != nil { // it does not exist yet, or the walk refuses it
		return
	}
	parameters := readHead(callee.SQL).parameters
	for n, argument := range p.Split(p.Inside(open)) {
		for p.Is(argument.From, "(") && p.After(argument.From) == argument.To {
			argument = p.Inside(argument.From)
		}
		variable := ""
		if p.EndOfName(argument.From) == argument.To {
			variable = p.variableAt(argument.From)
		}
		c.arguments = append(c.arguments, variable)
		p.assigned[variable] = p.assigned[variable] || n < len(parameters) && !parameters[n].isInput
	}
	if kind == "PROCEDURE" {
		p.calls = append(p.calls, c)
	}
}
