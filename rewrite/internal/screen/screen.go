// Package screen goes through a statement's tokens for what belongs to the session rather than to a backend connection:
// variables, named locks, stored functions, and functions such as DATABASE().
package screen

import (
	"bytes"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// Values screens expressions that were not parsed, and in which only a column can be qualified.
func Values(b *draft.Builder, within sqltext.Span) error {
	for i := within.From; i < within.To; i++ {
		if b.IsQualifier(i) && b.Is(i+3, ".") && b.Plan.Database != nil && b.Name(i) == b.Plan.Database.Name {
			b.DropQualifier(i)
		}
	}
	return Expressions(b, within)
}

// CheckText refuses what no kind of statement may have.
func CheckText(b *draft.Builder) error {
	for i, t := range b.Tokens {
		if b.SetsInsertID == 0 && b.HasPhrase(i, "LAST_INSERT_ID", "(") && !b.Is(i+2, ")") {
			b.SetsInsertID = i
		}
		if err := b.CheckLocking(i); err != nil {
			return err
		}
		switch {
		case b.Is(i, ";") && b.Program() == 0 && !b.IsCompound():
			return b.SyntaxError(i + 1)
		case t.Kind == sqltext.QuotedName && bytes.Contains(b.Bytes(t), []byte(syntax.PositionTag)):
			return wire.Refuse("the character U+0001 in a name", "the proxy uses it as a mark", "choose another name")
		case namesRoot(b.Statement, i):
			return wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in '%s'", b.Name(i), "field list")
		case t.Kind <= sqltext.SystemVariable && b.Dialect.Mode&sqltext.UTF8 == 0 && !sqltext.IsASCII(b.Bytes(t)):
			return wire.Refuse("names beyond ASCII in this character set", "the catalog is in UTF-8", "connect with utf8mb4")
		}
	}
	return nil
}

// namesRoot reports whether a token is the name of schema.RootColumn, which only the proxy may read or write.
func namesRoot(s *sqltext.Statement, i int) bool {
	return s.IsName(i) && bytes.EqualFold(bytes.Trim(s.Bytes(s.Tokens[i]), "`\""), []byte(schema.RootColumn))
}

// Expressions goes through the expressions in a span, once the plan's database is known.
// It replaces what only the proxy knows about the session, and notes what would be left behind on a connection.
func Expressions(b *draft.Builder, within sqltext.Span) error {
	for i := within.From; i < within.To; i++ {
		var err error
		switch {
		case b.Tokens[i].Kind == sqltext.SystemVariable:
			err = screenVariable(b, i)
		case b.Is(i, ":=") && b.At(i-1).Kind == sqltext.UserVariable:
			err = b.LeaveVariable(i - 1)
		case b.Is(i, "INTO"):
			err = screenInto(b, i)
		case b.IsSequence(i), b.Is(i, "PROCEDURE"):
			err = wire.Refuse("sequences and PROCEDURE clauses", "they keep state on one server", "use AUTO_INCREMENT, or a plain query")
		case b.Is(i, "SQL_CALC_FOUND_ROWS"):
			b.Effects().FoundRows = true
		case b.IsName(i):
			err = screenCall(b, i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Operand screens an expression that is put into SQL of the proxy's own, and can have no table.
func Operand(b *draft.Builder, value sqltext.Span) error {
	if end := b.Find(value, ")", ","); end < value.To {
		return b.SyntaxError(end)
	}
	if b.ReadsTables(value) {
		return wire.Refuse("a subquery in this statement", "its tables may be on several shards", "put its value into a user variable first")
	}
	return Expressions(b, value)
}

func screenInto(b *draft.Builder, i int) (err error) {
	if b.Is(i+1, "OUTFILE", "DUMPFILE") {
		return draft.ErrServerFiles
	}
	for i, end := i+1, syntax.EndOfInto(b.Statement, i); i < end && err == nil; i += 2 {
		err = b.LeaveVariable(i)
	}
	return err
}

func screenVariable(b *draft.Builder, i int) error {
	scope, name := b.Variable(i)
	switch kind, isOwn := draft.SessionPieces[name]; {
	case scope == "global":
	case isOwn:
		b.Substitute(syntax.Span(i, i+1), plan.Template{{Kind: kind}})
	case session.IsTimeOut(name) && (b.Dialect.MariaDB || !strings.HasPrefix(name, "idle_")):
		b.Substitute(syntax.Span(i, i+1), plan.Template{{Kind: plan.TimeOut, Text: name}})
	case name == "in_transaction" && b.Dialect.MariaDB:
		b.Substitute(syntax.Span(i, i+1), plan.Template{{Kind: plan.InTransaction}})
	case name == session.DatabaseCharset || name == "collation_database":
		b.Substitute(syntax.Span(i, i+1), plan.Template{{Kind: plan.UnlessBinary, Text: "@@" + name + " "}})
	case name == "last_gtid":
		return wire.Refuse("@@"+name, "it describes one backend connection", "leave it out")
	}
	return nil
}

func screenCall(b *draft.Builder, i int) error {
	class, call := b.Call(i)
	if call.Empty() && !b.Is(i+1, "(") {
		return nil
	}
	name := strings.ToUpper(b.Name(i))
	if MayBeStored(b, i) && (b.Is(i-1, ".") || b.IsRoutine(name)) {
		return storedFunction(b, i)
	}
	if b.Tokens[i].Kind == sqltext.QuotedName { // a server finds most built-in functions under a quoted name too
		class = sqltext.FunctionOf([]byte(name))
		if class != sqltext.Unknown && class != sqltext.Pure && !b.Is(b.After(i+1), "AS") {
			return wire.Refuse("a quoted name for the function "+name, "the proxy must recognise it", "leave out the quotes")
		}
		return nil
	}
	switch hasArguments := call.To > i+3; {
	case class == sqltext.Clock:
		b.Plan.ReadsClock = true
	case name == "LOAD_FILE":
		return draft.ErrServerFiles
	case class == sqltext.Stateful:
		return wire.Refuse(name+"(...)", "it keeps or reads state on one backend connection or server", "keep that state in a table")
	case class == sqltext.Lock && b.Calls(b.Inside(i+1), sqltext.Lock): // whose name is written out several times
		return wire.Refuse("a named lock inside the arguments of another", "the statement would grow with each level", "take them one after the other")
	case class == sqltext.Lock:
		namedLock(b, name, call)
	case name == "LAST_INSERT_ID" && b.SetsInsertID > 0:
		b.Effects().InsertID = true
	case class == sqltext.Session && !hasArguments:
		b.Substitute(call, sessionValue(b, name))
	}
	return nil
}

// MayBeStored reports whether token i starts a call that a built-in function of that name might not take.
// Each server lacks some of the pure ones, such as BIN_TO_UUID, which users then write themselves.
func MayBeStored(b *draft.Builder, i int) bool {
	if !b.IsName(i) || !b.Is(i+1, "(") {
		return false
	}
	class, _ := b.Call(i)
	if d := b.Catalog.Database(b.Session.Database); d != nil && class != sqltext.Unknown {
		_, exists := d.Programs[schema.ProgramName{Kind: "FUNCTION", Name: strings.ToLower(b.Name(i))}]
		return exists && (class == sqltext.Pure || class < sqltext.Session && b.Tokens[i].End != b.Tokens[i+1].Start)
	}
	return class == sqltext.Unknown
}

func sessionValue(b *draft.Builder, function string) plan.Template {
	switch function {
	case "DATABASE", "SCHEMA":
		if b.Session.Database == "" {
			return plan.SQL("CAST(NULL AS CHAR(64))")
		}
		return plan.SQL("%s", sqltext.SystemText(b.Session.Database))
	case "CURRENT_USER":
		return plan.SQL("%s", sqltext.SystemText(b.Session.User.Name+"@%"))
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
