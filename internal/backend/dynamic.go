package backend

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// executeInSQL buffers a query that has parameters, and whose rows are wanted as text. Only PREPARE and EXECUTE give both.
func (c *Conn) executeInSQL(q wire.Query) error {
	c.Spoil() // the statement and the variables stay behind
	assignments, arguments := []string{"@_shardgate_sql = " + sqltext.QuoteBytes(q.SQL)}, make([]string, len(q.Params))
	for i := range q.Params {
		arguments[i] = expressionOf(&q.Params[i])
		if class := wire.ClassOf(q.Params[i].Type); class != wire.DateTime && class != wire.Duration { // only MariaDB has those, and no variable holds one
			name := fmt.Sprint("@_shardgate_", i)
			assignments, arguments[i] = append(assignments, name+" = "+arguments[i]), name
		}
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

// expressionOf returns SQL with a parameter's value and type.
func expressionOf(v *wire.Value) string {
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
	case wire.DateTime:
		m := v.Moment()
		day := fmt.Sprintf("%04d-%02d-%02d", m.Year, m.Month, m.Day)
		if v.Type == mysql.MYSQL_TYPE_DATE {
			return "DATE '" + day + "'"
		}
		return "TIMESTAMP '" + day + " " + clockText(m.Hour, m.Minute, m.Second, m.Microsecond) + "'"
	case wire.Duration:
		d, sign := v.Duration(), ""
		if d < 0 {
			d, sign = -d, "-"
		}
		return "TIME '" + sign + clockText(int(d/time.Hour), int(d/time.Minute%60), int(d/time.Second%60), int(d%time.Second/time.Microsecond)) + "'"
	}
	if v.Type == mysql.MYSQL_TYPE_BLOB {
		return "_binary " + sqltext.QuoteBytes(v.Data)
	}
	return "CAST(" + sqltext.QuoteBytes(v.Data) + " AS CHAR)"
}

func clockText(hour, minute, second, microsecond int) string {
	text := fmt.Sprintf("%02d:%02d:%02d", hour, minute, second)
	if microsecond > 0 {
		text += strings.TrimRight(fmt.Sprintf(".%06d", microsecond), "0")
	}
	return text
}
