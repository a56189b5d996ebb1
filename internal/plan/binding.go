package plan

import (
	"bytes"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Binding is a plan together with one statement's values. A session has one, and Bind reuses its memory.
type Binding struct {
	Plan      *Plan
	Statement *sqltext.Statement
	Params    []wire.Value
	Prepared  bool
	WrittenIn string // the default database at the time when the statement was written
	Session   *session.State

	Tuning conf.Merge

	// What the pieces of these names say.
	RowLimit, RowOffset         uint64
	Bounds, LockHolders         string
	Restriction                 Template
	ColumnsBefore, ColumnsAfter string
	SourcesAreUnlocked          bool // see Gather.LocksOnlySources

	lookups

	reaches  []schema.ShardSet
	shards   []int
	sites    []schema.Site
	pinned   []pinnedPart
	lists    map[*Filter]map[int][]sqltext.Span
	computed map[sqltext.Span]schema.Constant
	query    wire.Query
}

// Bind starts on a statement.
func (b *Binding) Bind(p *Plan, s *sqltext.Statement, params []wire.Value, prepared bool) {
	b.Plan, b.Statement, b.Params, b.Prepared, b.pinned = p, s, params, prepared, b.pinned[:0]
	b.computed, b.lookups = nil, lookups{}
}

// Release drops every reference to the statement, and the memory that a large one took.
func (b *Binding) Release() {
	b.Bind(nil, nil, nil, false)
	b.lists, b.Bounds, b.Restriction = nil, "", nil
	recycle(&b.query)
}

func recycle(q *wire.Query) {
	if cap(q.SQL) > 16<<10 || cap(q.Params) > 256 {
		*q = wire.Query{}
	}
	clear(q.Params)
	q.SQL, q.Params = q.SQL[:0], q.Params[:0]
}

// Constant returns the value that a span covers, if it is a literal or a parameter.
func (b *Binding) Constant(span sqltext.Span) schema.Constant {
	if span.Empty() || span.To-span.From > 2 {
		return schema.Constant{}
	}
	return b.cellConstant(b.Statement.CellOf(span))
}

func (b *Binding) cellConstant(cell sqltext.Cell) schema.Constant {
	s := b.Statement
	first, second := cell.First[0], cell.First[1]
	if cell.Tokens == 1 {
		return b.literal(first)
	}
	if cell.Tokens != 2 {
		return schema.Constant{}
	}
	switch prefix := s.Bytes(first); {
	case s.IsSymbol(first, '-') && second.Kind == sqltext.Integer:
		c := b.literal(second)
		c.Negative = c.Magnitude != 0
		return c
	case first.Kind == sqltext.Word && sqltext.EqualWord(prefix, "_UTF8MB4") && (second.Kind == sqltext.String || second.Kind == sqltext.Hex):
		if c := b.literal(second); utf8.Valid(c.Bytes) && c.Kind != schema.Unknown {
			return schema.Constant{Kind: schema.Text, Bytes: c.Bytes}
		}
	case first.Kind != sqltext.Word || second.Kind != sqltext.String:
	case sqltext.EqualWord(prefix, "N") && first.End == second.Start, sqltext.EqualWord(prefix, "_UTF8"), sqltext.EqualWord(prefix, "_UTF8MB3"):
		if raw := s.Unquote(second); utf8.Valid(raw) && !hasFourByteCharacters(raw) {
			return schema.Constant{Kind: schema.Text, Bytes: raw}
		}
	case sqltext.EqualWord(prefix, "_BINARY"):
		return schema.Constant{Kind: schema.Binary, Bytes: s.Unquote(second)}
	case sqltext.EqualWord(prefix, "DATE") || sqltext.EqualWord(prefix, "TIMESTAMP"):
		if moment, ok := wire.ParseMoment(s.Unquote(second)); ok {
			return timeConstant(moment, len(prefix) == len("DATE"))
		}
	}
	return schema.Constant{}
}

func (b *Binding) literal(t sqltext.Token) schema.Constant {
	s := b.Statement
	switch t.Kind {
	case sqltext.Integer:
		return integerConstant(s.Bytes(t))
	case sqltext.String:
		return b.text(s.Unquote(t))
	case sqltext.Hex:
		if raw, ok := s.AppendHex(nil, t); ok {
			return schema.Constant{Kind: schema.Binary, Bytes: raw}
		}
	case sqltext.Word:
		if sqltext.EqualWord(s.Bytes(t), "NULL") {
			return schema.Constant{Kind: schema.Null}
		}
	case sqltext.Marker:
		if i, _ := slices.BinarySearch(s.Markers, t.Start); i < len(b.Params) {
			return b.param(&b.Params[i])
		}
	}
	return schema.Constant{}
}

func (b *Binding) param(v *wire.Value) schema.Constant {
	if v.Null {
		return schema.Constant{Kind: schema.Null}
	}
	switch v.Type {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG:
		negative, magnitude := v.Integer()
		return schema.Constant{Kind: schema.Integer, Negative: negative, Magnitude: magnitude}
	case mysql.MYSQL_TYPE_DECIMAL, mysql.MYSQL_TYPE_NEWDECIMAL:
		return integerConstant(v.Data)
	case mysql.MYSQL_TYPE_DOUBLE:
		return schema.FloatConstant(v.Float())
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		if len(v.Data) <= 11 { // a longer one has a time zone
			return timeConstant(v.Moment(), v.Type == mysql.MYSQL_TYPE_DATE)
		}
	case mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_VAR_STRING, mysql.MYSQL_TYPE_VARCHAR:
		return b.text(v.Data)
	case mysql.MYSQL_TYPE_TINY_BLOB, mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_MEDIUM_BLOB, mysql.MYSQL_TYPE_LONG_BLOB:
		return schema.Constant{Kind: schema.Binary, Bytes: v.Data}
	}
	return schema.Constant{}
}

// text classifies a string that arrived in the client's character set.
func (b *Binding) text(raw []byte) schema.Constant {
	settings := b.Session.Settings
	switch {
	case sqltext.IsASCII(raw):
	case !settings.KeepsBytes:
		return schema.Constant{}
	case settings.Mode&sqltext.UTF8 == 0 || !utf8.Valid(raw),
		settings.Charset != "utf8mb4" && hasFourByteCharacters(raw):
		return schema.Constant{Kind: schema.Binary, Bytes: raw}
	}
	return schema.Constant{Kind: schema.Text, Bytes: raw}
}

func hasFourByteCharacters(text []byte) bool {
	return bytes.ContainsFunc(text, func(r rune) bool { return r > 0xffff })
}

func integerConstant(digits []byte) schema.Constant {
	if negative, magnitude, ok := wire.ParseInteger(digits); ok {
		return schema.Constant{Kind: schema.Integer, Negative: negative, Magnitude: magnitude}
	}
	return schema.Constant{}
}

func timeConstant(m wire.Moment, dateOnly bool) schema.Constant {
	if t, ok := m.Time(); ok && (!dateOnly || m == wire.Moment{Year: m.Year, Month: m.Month, Day: m.Day}) {
		return schema.Constant{Kind: schema.Time, Time: t}
	}
	return schema.Constant{}
}

// Window returns the rows that a LIMIT clause asks for. Without one, sql_select_limit applies.
func (b *Binding) Window(limit Limit) (offset, count uint64, err error) {
	if limit.Count.Empty() {
		return 0, b.Session.Settings.SelectLimit, nil
	}
	number := func(span sqltext.Span) uint64 {
		n := b.Constant(span).AsInteger()
		if !span.Empty() && (n.Kind != schema.Integer || n.Negative) {
			err = wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "Incorrect arguments to LIMIT")
		}
		return n.Magnitude
	}
	offset, count = number(limit.Offset), number(limit.Count)
	return offset, min(count, math.MaxUint64-offset), err
}
