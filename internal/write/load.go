package write

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// loadBatchBytes is the size from which the lines so far are inserted.
const loadBatchBytes = 512 << 10

// A loading is LOAD DATA LOCAL while it runs. Its lines become INSERTs, in one transaction.
type loading struct {
	*job.Job
	*plan.Load
	charset string

	batch           wire.Query
	lines, inserted int
	affected        uint64
	firstID         uint64
	variables       []loadedValue // as the last line has left them
}

// load asks the client for its file, and reads that to the end whatever happens.
func load(j *job.Job, load *plan.Load) error {
	l := &loading{Job: j, Load: load, charset: load.Charset, variables: make([]loadedValue, len(load.Variables))}
	if l.charset == "" && j.Session.LoadsBinary {
		l.charset = "binary"
	}
	if err := l.findCharset(); err != nil {
		return err
	}
	j.Shards.ForbidRetry()
	j.HasReadFile = true
	file, err := j.OpenFile(load.File)
	if err != nil {
		return err
	}
	earlierID := j.Session.LastInsertID
	j.FixClock()
	err = j.Shards.Together(func() error {
		err := l.insertLines(&delimited{Reader: bufio.NewReader(file), LoadFormat: load.Format, memory: j.Memory})
		_, broken := io.Copy(io.Discard, file)
		return cmp.Or(broken, err)
	})
	if _, broken := io.Copy(io.Discard, file); broken != nil || err != nil {
		j.Session.LastInsertID = earlierID
		return cmp.Or(broken, err)
	}
	deleted, skipped := uint64(0), uint64(l.lines)-l.affected
	if load.Replace {
		deleted, skipped = l.affected-uint64(l.lines), 0
	}
	j.AffectedRows, j.InsertID, j.Session.LastInsertID = l.affected, 0, cmp.Or(l.firstID, earlierID)
	j.Info = fmt.Appendf(j.Info[:0], "Records: %d  Deleted: %d  Skipped: %d  Warnings: %d", l.lines, deleted, skipped, j.Diagnostics.Count)
	return nil
}

// findCharset has a server check the file's character set, or say the database's.
func (l *loading) findCharset() error {
	sql := "SELECT CAST(@@character_set_database AS BINARY) LIMIT 1"
	if l.charset != "" {
		sql = "SELECT CAST(CHARSET(CONVERT('' USING " + sqltext.QuoteName(l.charset) + ")) AS BINARY) LIMIT 1"
	}
	conns, err := l.Enter(nil, xa.Peek)
	if err != nil {
		return err
	}
	result, err := conns[0].Fetch(wire.Query{SQL: []byte(sql)})
	if err = l.Tx.Leave(err); err != nil {
		return err
	}
	l.charset = string(result.Rows[0][0].Data)
	if slices.Contains(strings.Fields("big5 cp932 gb18030 gbk sjis swe7 ucs2 utf16 utf16le utf32"), l.charset) {
		return wire.Refuse("a file in "+l.charset, "its characters can look like terminators", "convert it to UTF-8")
	}
	return nil
}

func (l *loading) insertLines(file *delimited) error {
	for i := uint64(0); i < l.Skip && !file.atEnd(); i++ {
		file.skipLine()
	}
	var fields []wire.Value
	for {
		var hadMore bool
		var err error
		if fields, hadMore, err = file.line(fields[:0], len(l.Columns)); err != nil {
			return err
		} else if len(fields) == 0 {
			return l.finish()
		}
		l.lines++
		l.keepVariables(fields)
		if err := l.checkWidth(len(fields), hadMore); err != nil {
			return err
		}
		l.addRow(fields)
		if len(l.batch.SQL) > loadBatchBytes {
			if err := l.flush(); err != nil {
				return err
			}
		}
	}
}

func (l *loading) finish() error {
	if err := l.flush(); err != nil {
		return err
	}
	return l.setVariables()
}

func (l *loading) checkWidth(n int, hadMore bool) error {
	var faults []*wire.Error
	for _, column := range l.Columns[n:] {
		if column != nil {
			faults = append(faults, wire.Errorf(mysql.ER_WARN_TOO_FEW_RECORDS, "Row %d doesn't contain data for all columns", l.lines))
		}
	}
	if hadMore {
		faults = append(faults, wire.Errorf(mysql.ER_WARN_TOO_MANY_RECORDS, "Row %d was truncated; it contained more data than there were input columns",
			l.lines))
	}
	for _, fault := range faults {
		if l.Replace && l.Session.Settings.Mode&sqltext.Strict != 0 {
			return fault
		}
		l.Diagnostics.Add(session.Condition{Level: "Warning", Code: fault.Code, Message: fault.Message})
	}
	return nil
}

func (l *loading) addRow(fields []wire.Value) {
	q, lead := &l.batch, ",("
	if len(q.SQL) == 0 {
		l.Append(q, l.Head)
		lead = "("
	}
	for _, value := range l.Values {
		q.SQL, lead = append(q.SQL, lead...), ","
		for i, piece := range value {
			if piece.Kind == plan.LoadedField {
				q.SQL = l.appendField(q.SQL, fields, piece.Span.From)
			} else {
				l.Append(q, value[i:i+1])
			}
		}
	}
	q.SQL = append(q.SQL, ')')
}

func (l *loading) appendField(sql []byte, fields []wire.Value, i int) []byte {
	switch column := l.Columns[i]; {
	case column != nil && column.Generated:
		return append(sql, "DEFAULT"...)
	case i >= len(fields) && column != nil:
		return append(sql, lacking(column)...)
	case i >= len(fields) || fields[i].Null:
		return append(sql, " NULL "...)
	case sqltext.IsASCII(fields[i].Data):
		return l.Statement.Dialect.AppendQuoted(append(sql, ' '), fields[i].Data)
	case column != nil && column.Collation == "" && column.Type != "json" || l.charset == "binary":
		return append(sql, " _binary "+sqltext.QuoteBytes(fields[i].Data)...)
	}
	return append(sql, " _"+l.charset+" "+sqltext.QuoteBytes(fields[i].Data)...)
}

// lacking returns what a column gets from a line that is too short for it: not its default, but its type's.
func lacking(column *schema.Column) string {
	switch {
	case column.AutoIncrement || column.Nullable && column.Default == "":
		return "NULL"
	case column.Type == "timestamp":
		return "NOW(6)"
	case column.Type != "enum" && (column.Collation != "" || column.Length > 0):
		return "''"
	}
	return "0"
}

func (l *loading) flush() error {
	if l.lines == l.inserted {
		return nil
	}
	warned := len(l.Diagnostics.Conditions)
	l.AffectedRows, l.Session.LastInsertID = 0, 0
	err := l.Nested(l.batch)
	line := func(n int) int { return l.inserted + n }
	if e, ok := errors.AsType[*wire.Error](err); ok && backend.Blame(err) == nil {
		return &wire.Error{Code: e.Code, State: e.State, Message: renumberRow(e.Code, e.Message, line)}
	}
	for i := range l.Diagnostics.Conditions[warned:] {
		c := &l.Diagnostics.Conditions[warned+i]
		c.Message = renumberRow(c.Code, c.Message, line)
		if c.Code == mysql.ER_BAD_NULL_ERROR {
			c.Code, c.Message = mysql.ER_WARN_NULL_TO_NOTNULL, "Column set to default value; NULL supplied to NOT NULL column '"+quotedIn(c.Message)+"'"
		}
	}
	l.affected, l.firstID = l.affected+l.AffectedRows, cmp.Or(l.firstID, l.Session.LastInsertID)
	l.inserted, l.batch.SQL = l.lines, l.batch.SQL[:0]
	return err
}
