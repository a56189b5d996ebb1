package write

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxLoadedVariableBytes is how much of the last line a session keeps, since its variables follow it to every connection.
const maxLoadedVariableBytes = 256 << 10

// A loadedValue is what a line has assigned to a variable of the column list.
type loadedValue struct {
	data              []byte
	isNull, isTooLong bool
}

// keepVariables notes a line's values, which the INSERTs have only written out.
func (l *loading) keepVariables(fields []wire.Value) {
	room := maxLoadedVariableBytes
	for i, v := range l.Variables {
		value := loadedValue{data: l.variables[i].data[:0]}
		switch {
		case v.Field >= len(fields) || fields[v.Field].Null:
			value.isNull = true
		case len(fields[v.Field].Data) > room:
			value.isNull, value.isTooLong = true, true
		default:
			value.data = append(value.data, fields[v.Field].Data...)
		}
		l.variables[i], room = value, room-len(value.data)
	}
}

// setVariables leaves the session with the last line's values, as a server does.
func (l *loading) setVariables() error {
	if l.lines == 0 || l.Variables == nil {
		return nil
	}
	err := l.assignVariables(l.charset)
	if wire.Code(err) == mysql.ER_INVALID_CHARACTER_STRING { // which a field may be, but no literal
		err = l.assignVariables("binary")
	}
	for i := 0; err == nil && i < len(l.variables); i++ {
		if l.variables[i].isTooLong {
			l.Session.Settings = l.Session.Settings.With(map[string]string{l.Variables[i].Key: session.DroppedValue})
		}
	}
	return err
}

func (l *loading) assignVariables(charset string) error {
	var q wire.Query
	lead := "SET "
	for i, v := range l.Variables {
		value := "_" + charset + " " + sqltext.QuoteBytes(l.variables[i].data)
		if l.variables[i].isNull {
			value = "NULL"
		}
		q.SQL, lead = append(q.SQL, lead...), ", "
		l.Append(&q, v.Name)
		q.SQL = append(q.SQL, " = "+value...)
	}
	return l.Nested(q)
}
