package rewrite

import (
	"bytes"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// checkText refuses what no kind of statement may have.
func (p *planner) checkText() error {
	for i, t := range p.Tokens {
		if p.setsInsertID == 0 && p.HasPhrase(i, "LAST_INSERT_ID", "(") && !p.Is(i+2, ")") {
			p.setsInsertID = i
		}
		if err := p.checkLocking(i); err != nil {
			return err
		}
		switch {
		case p.Is(i, ";") && p.Program() == 0:
			return p.syntaxError(i + 1)
		case t.Kind == sqltext.QuotedName && bytes.Contains(p.Bytes(t), []byte(positionTag)):
			return wire.Refuse("the character U+0001 in a name", "the proxy uses it as a mark", "choose another name")
		case t.Kind <= sqltext.SystemVariable && p.Dialect.Mode&sqltext.UTF8 == 0 && !sqltext.IsASCII(p.Bytes(t)):
			return wire.Refuse("names beyond ASCII in this character set", "the catalog is in UTF-8", "connect with utf8mb4")
		}
	}
	return nil
}

// screen goes through the expressions in a span, once the plan's database is known.
// It replaces what only the proxy knows about the session, and notes what would be left behind on a connection.
func (p *planner) screen(within sqltext.Span) error {
	for i := within.From; i < within.To; i++ {
		var err error
		switch {
		case p.Tokens[i].Kind == sqltext.SystemVariable:
			err = p.screenVariable(i)
		case p.Is(i, ":=") && p.At(i-1).Kind == sqltext.UserVariable:
			err = p.leaveVariable(i - 1)
		case p.Is(i, "INTO"):
			err = p.screenInto(i)
		case p.isSequence(i), p.Is(i, "PROCEDURE"):
			err = wire.Refuse("sequences and PROCEDURE clauses", "they keep state on one server", "use AUTO_INCREMENT, or a plain query")
		case p.Is(i, "SQL_CALC_FOUND_ROWS"):
			p.leaves().FoundRows = true
		case p.IsName(i):
			err = p.screenCall(i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) isSequence(i int) bool {
	return p.HasPhrase(i, "VALUE", "FOR") && p.Is(i-1, "NEXT", "PREVIOUS")
}

// screenOperand screens an expression that is put into SQL of the proxy's own, and can have no table.
func (p *planner) screenOperand(value sqltext.Span) error {
	if end := p.Find(value, ")", ","); end < value.To {
		return p.syntaxError(end)
	}
	if p.readsTables(value) {
		return wire.Refuse("a subquery in this statement", "its tables may be on several shards", "put its value into a user variable first")
	}
	return p.screen(value)
}

func (p *planner) readsTables(within sqltext.Span) bool {
	return p.mentions(within, "FROM", "TABLE") && p.hasSubquery(within)
}

var errServerFiles = wire.Refuse("the servers' files", "they lie outside the logical databases", "fetch the rows, or send them with LOAD DATA LOCAL")

func (p *planner) screenInto(i int) (err error) {
	if p.Is(i+1, "OUTFILE", "DUMPFILE") {
		return errServerFiles
	}
	for i, end := i+1, endOfInto(p.Statement, i); i < end && err == nil; i += 2 {
		err = p.leaveVariable(i)
	}
	return err
}

// endOfInto returns the token after the INTO at i and its user variables, or i if no such thing stands there.
func endOfInto(s *sqltext.Statement, i int) int {
	for lead := "INTO"; s.Is(i, lead) && s.At(i+1).Kind == sqltext.UserVariable; lead = "," {
		i += 2
	}
	return i
}

// sessionPieces stand for the system variables that only the proxy knows.
var sessionPieces = map[string]plan.PieceKind{
	"autocommit": plan.Autocommit, "last_insert_id": plan.LastInsertID, "identity": plan.LastInsertID, "pseudo_thread_id": plan.ConnectionID,
	"warning_count": plan.WarningCount, "error_count": plan.ErrorCount, session.RouteVariable: plan.ReadRoute, session.MaxLagVariable: plan.MaxLag,
}

func (p *planner) screenVariable(i int) error {
	scope, name := p.Variable(i)
	switch kind, isOwn := sessionPieces[name]; {
	case scope == "global":
	case isOwn:
		p.substitute(span(i, i+1), plan.Template{{Kind: kind}})
	case session.IsTimeOut(name) && (p.Dialect.MariaDB || !strings.HasPrefix(name, "idle_")):
		p.substitute(span(i, i+1), plan.Template{{Kind: plan.TimeOut, Text: name}})
	case name == "in_transaction" && p.Dialect.MariaDB:
		p.substitute(span(i, i+1), plan.Template{{Kind: plan.InTransaction}})
	case name == session.DatabaseCharset || name == "collation_database":
		p.substitute(span(i, i+1), plan.Template{{Kind: plan.UnlessBinary, Text: "@@" + name + " "}})
	case name == "last_gtid":
		return wire.Refuse("@@"+name, "it describes one backend connection", "leave it out")
	}
	return nil
}

func (p *planner) screenCall(i int) error {
	class, call := p.Call(i)
	if call.Empty() && !p.Is(i+1, "(") {
		return nil
	}
	name := strings.ToUpper(p.Name(i))
	if p.mayBeStored(i) && (p.Is(i-1, ".") || p.isRoutine(name)) {
		return p.storedFunction(i)
	}
	if p.Tokens[i].Kind == sqltext.QuotedName { // a server finds most built-in functions under a quoted name too
		if class = sqltext.FunctionOf([]byte(name)); class != sqltext.Unknown && class != sqltext.Pure && !p.Is(p.After(i+1), "AS") {
			return wire.Refuse("a quoted name for the function "+name, "the proxy must recognise it", "leave out the quotes")
		}
		return nil
	}
	switch hasArguments := call.To > i+3; {
	case class == sqltext.Clock:
		p.plan.ReadsClock = true
	case name == "LOAD_FILE":
		return errServerFiles
	case class == sqltext.Stateful:
		return wire.Refuse(name+"(...)", "it keeps or reads state on one backend connection or server", "keep that state in a table")
	case class == sqltext.Lock && p.Calls(p.Inside(i+1), sqltext.Lock): // whose name is written out several times
		return wire.Refuse("a named lock inside the arguments of another", "the statement would grow with each level", "take them one after the other")
	case class == sqltext.Lock:
		p.namedLock(name, call)
	case name == "LAST_INSERT_ID" && p.setsInsertID > 0:
		p.leaves().InsertID = true
	case class == sqltext.Session && !hasArguments:
		p.substitute(call, p.sessionValue(name))
	}
	return nil
}

// mayBeStored reports whether token i starts a call that a built-in function of that name might not take.
// Each server lacks some of the pure ones, such as BIN_TO_UUID, which users then write themselves.
func (p *planner) mayBeStored(i int) bool {
	if !p.IsName(i) || !p.Is(i+1, "(") {
		return false
	}
	class, _ := p.Call(i)
	if d := p.catalog.Database(p.session.Database); d != nil && class != sqltext.Unknown {
		_, exists := d.Programs[schema.ProgramName{Kind: "FUNCTION", Name: strings.ToLower(p.Name(i))}]
		return exists && (class == sqltext.Pure || class < sqltext.Session && p.Tokens[i].End != p.Tokens[i+1].Start)
	}
	return class == sqltext.Unknown
}

// isRoutine reports whether any database on whose shards the statement could run has such a function.
func (p *planner) isRoutine(name string) bool {
	return slices.ContainsFunc(p.catalog.Databases, func(d *schema.Database) bool {
		return d.Programs[schema.ProgramName{Kind: "FUNCTION", Name: strings.ToLower(name)}].Shard != ""
	})
}

func (p *planner) sessionValue(function string) plan.Template {
	switch function {
	case "DATABASE", "SCHEMA":
		if p.session.Database == "" {
			return plan.SQL("CAST(NULL AS CHAR(64))")
		}
		return plan.SQL("%s", sqltext.SystemText(p.session.Database))
	case "CURRENT_USER":
		return plan.SQL("%s", sqltext.SystemText(p.session.User.Name+"@%"))
	case "LAST_INSERT_ID":
		return plan.Template{{Kind: plan.LastInsertID}}
	case "ROW_COUNT":
		return plan.Template{{Kind: plan.RowCount}}
	case "FOUND_ROWS":
		return plan.Template{{Kind: plan.FoundRows}}
	case "CONNECTION_ID":
		return plan.Template{{Kind: plan.ConnectionID}}
	default:
		return plan.Template{{Kind: plan.User}}
	}
}
