package syntax

import (
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
)

// standIns puts forms that the parser knows in the place of those that only a server knows.
//
// A stand-in keeps every table, column and subquery of the original, and is an aggregate, a window, a limit or
// a lock if that is one. It may lose the rest, such as the type of a CAST or a window's frame: read those from the tokens.
type standIns struct {
	*SQL
	replaced map[int]replacement // by the first token that is replaced
	before   map[int]string      // text that is added in front of a token

	insertValues int // the VALUES of an INSERT itself, or -1
	onDuplicate  int
	hasNoTable   bool
}

// A replacement is the text for the tokens up to next.
type replacement struct {
	text string
	next int
}

func newStandIns(s *SQL) *standIns {
	r := &standIns{SQL: s, replaced: map[int]replacement{}, before: map[int]string{}, insertValues: -1, onDuplicate: s.OnDuplicate()}
	if s.Is(0, "INSERT", "REPLACE") {
		if i := s.Find(s.All(), "VALUES", "VALUE", "SELECT", "SET", "UNION", "INTERSECT", "EXCEPT"); s.Is(i, "VALUES", "VALUE") {
			r.insertValues = i
		}
	}
	return r
}

// at returns the stand-in for the tokens from i up to next, which is i if they need none. It must be asked in the tokens' order.
func (r *standIns) at(i int) (text string, next int) {
	if _, isReplaced := r.replaced[i]; !isReplaced && r.At(i).Kind <= sqltext.Symbol {
		if r.Is(i+1, "(") {
			r.call(i)
		}
		r.operator(i)
		r.clause(i)
	}
	if with, isReplaced := r.replaced[i]; isReplaced {
		return with.text, with.next
	}
	return "", i
}

func (r *standIns) replace(from, to int, text string) {
	if from < to {
		r.replaced[from] = replacement{text, to}
	}
}

func (r *standIns) omit(from, to int) { r.replace(from, to, "") }

// call looks at a name that a parenthesis follows.
func (r *standIns) call(i int) {
	switch {
	case r.Is(i, "CAST"):
		r.cast(r.Inside(i + 1))
	case r.Is(i, "CONVERT"):
		arguments := r.Inside(i + 1)
		r.replace(r.Find(arguments, ","), arguments.To, ", CHAR")
	case r.Is(i, "COLUMN_ADD", "COLUMN_CREATE", "COLUMN_GET", "WEIGHT_STRING"):
		for _, argument := range r.Split(r.Inside(i + 1)) {
			r.omit(r.Find(argument, "AS"), argument.To)
		}
	case r.Is(i, "JSON_TABLE"):
		arguments := r.Inside(i + 1)
		r.replace(i, i+1, "(VALUES ROW")
		r.replace(r.Find(arguments, ","), arguments.To, ")")
	case r.Is(i, "JSON_VALUE"):
		arguments := r.Inside(i + 1)
		afterPath := Span(r.Find(arguments, ",")+2, arguments.To)
		r.omit(r.Find(afterPath, "RETURNING", "NULL", "ERROR", "DEFAULT"), arguments.To)
	case r.Is(i, "GROUP_CONCAT", "JSON_ARRAYAGG"):
		r.listAggregate(i)
	case r.Is(i, "LAG", "LEAD", "NTH_VALUE", "NTILE", "MEDIAN", "PERCENTILE_CONT", "PERCENTILE_DISC") && isWindowCall(r.Statement, i):
		r.windowCall(i)
	case r.Is(i, "MATCH") && r.HasPhrase(r.After(i+1), "AGAINST", "("): // the parser takes it for no operand
		end := r.After(r.After(i+1) + 1)
		r.before[i] += " ("
		r.replace(end-1, end, "))")
	case r.Is(i, "VALUE") && i != r.insertValues:
		r.replace(i, i+1, "VALUES")
	case r.Is(i, "VALUES") && r.Dialect.MariaDB && i != r.insertValues && i < r.onDuplicate:
		r.tableOfValues(i)
	case r.HasPhrase(i, "COUNT", "(", "ALL", "*"):
		r.omit(i+2, i+3)
	}
}

// tableOfValues adds the word ROW, which MariaDB's rows lack. The first row names the columns, and
// can take no aliases: if it reads tables, its text would change in a gather, so it stays unparsed.
func (r *standIns) tableOfValues(i int) {
	if r.ReadsTables(r.Inside(i+1)) && !r.Is(i-1, "UNION", "INTERSECT", "EXCEPT", "ALL", "DISTINCT") {
		return
	}
	for row := i; r.Is(row, "VALUES", ",") && r.Is(row+1, "("); row = r.After(row + 1) {
		r.before[row+1] += " ROW"
	}
}

func (r *standIns) cast(arguments sqltext.Span) {
	as := r.Find(arguments, "AS")
	for i := arguments.From; i < as; i = r.After(i) {
		if r.HasPhrase(i, "AT", "TIME", "ZONE") {
			as = i
		}
	}
	r.replace(as, arguments.To, "AS CHAR")
}

// listAggregate lends the grammar of GROUP_CONCAT to JSON_ARRAYAGG, and drops the LIMIT of either.
func (r *standIns) listAggregate(i int) {
	arguments := r.Inside(i + 1)
	if r.Find(arguments, "DISTINCT", "ORDER") < arguments.To {
		r.replace(i, i+2, "GROUP_CONCAT(")
	}
	r.omit(r.Find(arguments, "LIMIT"), arguments.To)
}

func isWindowCall(s *sqltext.Statement, i int) bool {
	end := s.After(i + 1)
	return s.Is(end, "OVER") || s.HasPhrase(end, "WITHIN", "GROUP", "(", "ORDER", "BY") || s.HasPhrase(end+1, "NULLS", "OVER")
}

// windowCall makes all the arguments of a window function, and the order of a percentile, into one argument of FIRST_VALUE.
func (r *standIns) windowCall(i int) {
	r.replace(i, i+2, "FIRST_VALUE(COALESCE(")
	end := r.After(i + 1)
	if r.Is(end, "WITHIN") {
		r.replace(end-1, end+5, ",")
		end = r.After(end + 2)
	}
	from := end - 1
	if r.Is(from-1, "ASC", "DESC") {
		from--
	}
	r.replace(from, end, "))")
}

// operator looks at a token that may be part of an expression.
func (r *standIns) operator(i int) {
	switch {
	case r.HasPhrase(i, "SOUNDS", "LIKE"):
		r.omit(i, i+1)
	case r.HasPhrase(i, `\`, "N"):
		r.replace(i, i+2, "NULL")
	case r.Is(i, "ESCAPE") && (r.At(i-1).Kind >= sqltext.Marker || r.Is(i-1, ")")): // a constant, which the parser wants as a literal
		if _, call := r.Call(i + 1); !call.Empty() {
			r.omit(i, call.To)
		} else if r.At(i+1).Kind == sqltext.Marker {
			r.omit(i, i+2)
		}
	case r.Is(i, "ROWS", "RANGE") && !r.Is(i+1, "EXAMINED"): // a window's frame
		if end := r.Find(Span(i, len(r.Tokens)), ")"); r.Mentions(Span(i, end), "PRECEDING", "FOLLOWING", "CURRENT") {
			r.omit(i, end)
		}
	}
}

// noTable stands in a block without tables, which the parser lets have few clauses.
const noTable = PositionTag + "none"

// clause looks at a token that may start a clause, or join tables.
func (r *standIns) clause(i int) {
	switch {
	case r.Is(i, "SELECT"):
		r.tablelessBlock(i)
	case r.Is(i, "UPDATE") && !r.Is(i-1, "FOR", "KEY"):
		r.updatedTables(i)
	case r.Is(i, "DELETE"): // a server takes its options in any order
		for option := i + 1; r.Is(option, "LOW_PRIORITY", "QUICK", "IGNORE") && !r.Is(option+1, ".", ","); option++ {
			if !r.Is(option, "IGNORE") {
				r.omit(option, option+1)
			}
		}
	case r.Is(i-1, "NATURAL") && r.Is(i, "INNER", "STRAIGHT_JOIN"):
		r.replace(i, r.Skip(i+1, "JOIN"), "JOIN")
	case r.Is(i, "OFFSET", "FETCH") && isClauseKeyword(r.Statement, i):
		_, end := r.standardLimit(i)
		r.replace(i, end, "LIMIT 1")
	case r.HasPhrase(i, "LOCK", "IN", "SHARE", "MODE", "WAIT"):
		r.omit(i+4, i+6)
	case r.HasPhrase(i, "LOCK", "IN", "SHARE", "MODE") && r.Is(i+4, "NOWAIT", "SKIP"):
		r.replace(i, i+4, "FOR SHARE")
	case r.Is(i, "CYCLE") && r.Is(i-1, ")"):
		end := i + 2
		for r.Is(end, ",") {
			end += 2
		}
		if r.Is(end, "RESTRICT") {
			r.omit(i, end+1)
		}
	case r.Is(i, "INTO"):
		r.omit(i, EndOfInto(r.Statement, i))
	}
}

func (r *standIns) tablelessBlock(i int) {
	from := " FROM " + sqltext.QuoteName(noTable) + " "
	switch next := r.FindKeyword(Span(i, len(r.Tokens)), "FROM", "WHERE", "GROUP", "HAVING", "WINDOW", ")", "UNION", "INTERSECT", "EXCEPT"); {
	case r.HasPhrase(next, "FROM", "DUAL"):
		r.replace(next, next+2, from)
		r.hasNoTable = true
	case r.Is(next, "WHERE", "GROUP", "HAVING", "WINDOW"):
		r.before[next] += from
		r.hasNoTable = true
	}
}

// removeNoTable takes noTable out of the tree.
func (r *standIns) removeNoTable(tree ast.Node) {
	if !r.hasNoTable {
		return
	}
	tree.Accept(Visitor(func(node ast.Node) bool {
		if n, ok := node.(*ast.SelectStmt); ok && n.From != nil && isNoTable(n.From.TableRefs) {
			n.From = nil
		}
		return true
	}))
}

func isNoTable(from *ast.Join) bool {
	source, ok := from.Left.(*ast.TableSource)
	if !ok || from.Right != nil {
		return false
	}
	name, ok := source.Source.(*ast.TableName)
	return ok && name.Name.O == noTable
}

// updatedTables puts a list of tables in parentheses, since the parser allows ORDER BY and LIMIT only after one table or join.
func (r *standIns) updatedTables(i int) {
	tables := Span(r.Skip(r.Skip(i+1, "LOW_PRIORITY"), "IGNORE"), r.Assignments().From-1)
	if r.Find(tables, ",") < tables.To && r.Find(Span(tables.To, len(r.Tokens)), "ORDER", "LIMIT") < len(r.Tokens) {
		r.before[tables.From] += " ("
		r.before[tables.To] += ")"
	}
}
