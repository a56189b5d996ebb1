package backend

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// checkCollations refuses parameters that the binary protocol would change.
func checkCollations(params []wire.Value) error {
	for i := range params {
		if params[i].Collation != 0 {
			return wire.Refuse("a parameter with the collation "+params[i].Collation.String()+" in this statement",
				"the proxy runs it in steps, which cannot keep that", "give the variable the connection's collation")
		}
	}
	return nil
}

// executeInSQL buffers a query that has parameters, and whose rows are wanted as text. Only PREPARE and EXECUTE give both.
func (c *Conn) executeInSQL(q wire.Query) error {
	c.Spoil() // the statement and the variables stay behind
	assignments, arguments := []string{"@_shardgate_sql = " + sqltext.QuoteBytes(q.SQL)}, make([]string, len(q.Params))
	for i := range q.Params {
		if q.Params[i].Type == mysql.MYSQL_TYPE_FLOAT { // which only MariaDB passes, and no variable holds
			arguments[i] = "CAST(" + c.expressionOf(&q.Params[i]) + " AS FLOAT)"
			continue
		}
		arguments[i] = fmt.Sprint("@_shardgate_", i)
		assignments = append(assignments, arguments[i]+" = "+c.expressionOf(&q.Params[i]))
	}
	c.Post("SET "+strings.Join(assignments, ", "), "PREPARE _shardgate FROM @_shardgate_sql")
	c.scratch = nil
	_, unset := c.Await()
	if c.lost {
		return c.loss
	}
	_, unprepared := c.Await()
	if err := cmp.Or(unset, unprepared); err != nil {
		return err
	}
	c.command(mysql.COM_QUERY, []byte("EXECUTE _shardgate USING "+strings.Join(arguments, ", ")))
	return nil
}

// expressionOf returns SQL with the value and type of a parameter, which is a number or a string.
func (c *Conn) expressionOf(v *wire.Value) string {
	if v.Null {
		return "NULL"
	}
	switch wire.ClassOf(v.Type) {
	case wire.Integer:
		negative, magnitude := v.Integer()
		if negative {
			return fmt.Sprintf("CAST(-%d AS SIGNED)", magnitude)
		} else if v.Unsigned {
			return fmt.Sprintf("CAST(%d AS UNSIGNED)", magnitude)
		}
		return fmt.Sprint(magnitude)
	case wire.Decimal:
		if !strings.Contains(string(v.Data), ".") {
			return string(v.Data) + "."
		}
		return string(v.Data)
	case wire.Float:
		return strconv.FormatFloat(v.Float(), 'e', -1, 64)
	}
	if v.Type == mysql.MYSQL_TYPE_BLOB {
		return "_binary " + sqltext.QuoteBytes(v.Data)
	}
	text := "CAST(_" + c.settings.Charset + " " + sqltext.QuoteBytes(v.Data) + " AS CHAR)"
	if v.Collation != 0 {
		return text + " COLLATE " + sqltext.QuoteName(v.Collation.String())
	}
	return text
}
