package backend

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// ReadVariables returns the variables' values as SQL that sets them again, or "" for one that only DEFAULT sets again.
func (c *Conn) ReadVariables(names []string, dialect sqltext.Dialect) (map[string]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var columns []string
	for _, name := range names {
		// The first column gives the type. Binary ones escape character_set_results.
		columns = append(columns, fmt.Sprintf("%s, CAST(%[1]s AS BINARY), CAST(COLLATION(%[1]s) AS BINARY)", session.Reference(name)))
	}
	result, err := c.Fetch(wire.Query{SQL: []byte("SELECT " + strings.Join(columns, ", ") + " LIMIT 1")})
	if err != nil {
		return nil, err
	}
	values, size := map[string]string{}, 0
	for i, name := range names {
		size += len(result.Rows[0][3*i+1].Data)
		if size > session.MaxBytes {
			return nil, session.ErrTooLarge
		}
		values[name] = literal(name[0] == '@', &result.Columns[3*i], result.Rows[0][3*i+1], string(result.Rows[0][3*i+2].Data))
		if charset := result.Rows[0][3*i+1]; name == "character_set_results" && !charset.Null {
			values[name] = session.ResultsCharset(string(charset.Data), result.Columns[3*i].Collation, dialect)
		}
	}
	return values, c.settleTimes(values)
}

// settleTimes corrects the two variables whose values do not say all.
func (c *Conn) settleTimes(values map[string]string) error {
	const asOf = "system_versioning_asof"
	if values[asOf] == "'DEFAULT'" {
		values[asOf] = ""
	} else if values[asOf] != "" { // it is shown in the time zone of the moment
		instant, err := c.number("UNIX_TIMESTAMP(" + session.Reference(asOf) + ")")
		if err != nil {
			return err
		}
		values[asOf] = "FROM_UNIXTIME(" + instant + ")"
	}
	if values["timestamp"] == "" {
		return nil
	}
	again, err := c.number(session.Reference("timestamp"))
	if again != values["timestamp"] { // it has been set to 0, and the clock runs
		values["timestamp"] = ""
	}
	return err
}

func (c *Conn) number(expression string) (string, error) {
	result, err := c.Fetch(wire.Query{SQL: []byte("SELECT CAST(" + expression + " AS BINARY) LIMIT 1")})
	if err != nil {
		return "", err
	}
	return string(result.Rows[0][0].Data), nil
}

func literal(isUserVariable bool, column *wire.Column, value wire.Value, collation string) string {
	class, text := wire.ClassOf(column.Type), string(value.Data)
	charset, _, _ := strings.Cut(collation, "_")
	switch {
	case value.Null:
		return "NULL"
	case class == wire.Bytes && isUserVariable:
		text = "_" + charset + " " + sqltext.QuoteBytes(value.Data)
	case class == wire.Bytes:
		text = sqltext.QuoteText(text)
	case text == "ON": // as MariaDB casts a switch
		text = "1"
	case text == "OFF":
		text = "0"
	}
	switch { // a user variable keeps its type
	case !isUserVariable:
		return text
	case class == wire.Integer && column.Unsigned():
		return "CAST(" + text + " AS UNSIGNED)"
	case class == wire.Integer:
		return "CAST(" + text + " AS SIGNED)"
	case class == wire.Decimal && strings.Contains(text, "."): // a cast allows fewer decimals than a literal
		return text
	case class == wire.Decimal:
		return "CAST(" + text + " AS DECIMAL(65, 0))"
	case class == wire.Float && strings.Contains(text, "e"):
		return text
	case class == wire.Float: // a cast would lose the sign of a zero
		return text + "e0"
	}
	return "CONVERT(" + text + " USING " + charset + ") COLLATE " + sqltext.QuoteName(collation)
}
