package proxy

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// An argument is a value that EXECUTE passes.
type argument struct {
	wire.Value
	sql string // stands in the parameter's place, if that cannot carry the value
}

// argumentsOf has a server compute values.
func argumentsOf(j *job.Job, values []sqltext.Span) ([]argument, error) {
	if values == nil {
		return nil, nil
	}
	sql, lead := plan.Template{}, "SELECT "
	for _, value := range values {
		sql, lead = plan.Join(sql, plan.SQL("%s", lead), describeValue(plan.Source(value), j.Session.Settings.Charset)), ", "
	}
	conns, err := j.Enter(nil, xa.Peek)
	if err != nil {
		return nil, err
	}
	q := j.Query(plan.Join(sql, plan.SQL(" LIMIT 1")), 0)
	q.Prepared, q.Once = true, true // so that the cells have the form of parameters
	result, err := conns[0].Fetch(q)
	if err = j.Tx.Leave(err); err != nil {
		return nil, err
	}
	var arguments []argument
	for cells := range slices.Chunk(result.Rows[0], cellsPerValue) {
		arguments = append(arguments, newArgument(cells, j.Session))
	}
	return arguments, nil
}

// The cells that describe a value.
const (
	valueCell = iota
	bytesCell
	collationCell
	convertedCell // the bytes in the client's character set, by way of the connection's
	isIntactCell  // that has lost no character
	cellsPerValue
)

func describeValue(value plan.Template, clientCharset string) plan.Template {
	bytesOf := func(text plan.Template) plan.Template { return plan.Wrap("CAST(", text, " AS BINARY)") }
	inUTF8 := func(text plan.Template) plan.Template { return bytesOf(plan.Wrap("CONVERT(", text, " USING utf8mb4)")) }
	value = plan.Wrap("(", value, ")")
	converted, comma := plan.Wrap("CONVERT(CAST(", value, " AS CHAR) USING "+clientCharset+")"), plan.SQL(", ")
	return plan.Join(value, comma, bytesOf(value), comma, bytesOf(plan.Wrap("COLLATION(", value, ")")), comma, bytesOf(converted), comma,
		inUTF8(converted), plan.SQL(" <=> "), inUTF8(value))
}

func newArgument(cells []wire.Value, s *session.State) argument {
	cell, data := cells[valueCell], cells[bytesCell].Data
	switch {
	case cell.Null:
		return argument{Value: wire.Value{Type: mysql.MYSQL_TYPE_NULL, Null: true, Packed: true}}
	case cell.Type == mysql.MYSQL_TYPE_INT24:
		cell.Type = mysql.MYSQL_TYPE_LONG
	case cell.Type == mysql.MYSQL_TYPE_YEAR:
		cell.Type = mysql.MYSQL_TYPE_SHORT
	case cell.Type == mysql.MYSQL_TYPE_DATE: // times come only from MariaDB's expressions, and a parameter would lose their precision
		return argument{sql: "DATE '" + string(data) + "'"}
	case wire.ClassOf(cell.Type) == wire.DateTime:
		return argument{sql: "TIMESTAMP '" + string(data) + "'"}
	case wire.ClassOf(cell.Type) == wire.Duration:
		return argument{sql: "TIME '" + string(data) + "'"}
	case wire.ClassOf(cell.Type) == wire.Bytes:
		return stringArgument(cells, s)
	}
	return argument{Value: cell}
}

// stringArgument gives a string the connection's collation, as a server does. MariaDB leaves one in that character set its own.
func stringArgument(cells []wire.Value, s *session.State) argument {
	collation, ofConnection := string(cells[collationCell].Data), strings.Trim(s.Settings.Value("collation_connection"), "'")
	charset, _, _ := strings.Cut(collation, "_")
	v := wire.Value{Type: mysql.MYSQL_TYPE_VAR_STRING, Packed: true, Data: cells[bytesCell].Data}
	switch _, isIntact := cells[isIntactCell].Integer(); {
	case charset == "binary":
		v.Type = mysql.MYSQL_TYPE_BLOB
	case charset == s.Settings.Charset && s.Settings.KeepsBytes:
	case isIntact == 1 || s.MariaDB && s.Settings.KeepsBytes:
		v.Data = cells[convertedCell].Data
	default: // no parameter can hold it
		return argument{sql: "(_" + charset + " " + sqltext.QuoteBytes(v.Data) + ")"}
	}
	if s.MariaDB && collation != ofConnection && strings.HasPrefix(ofConnection, charset+"_") {
		v.Collation = wire.CollationNamed(collation)
	}
	return argument{Value: v}
}
