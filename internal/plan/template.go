package plan

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Template is SQL for a shard, made of pieces of the client's own text. The nil template is that text as it is.
type Template []Piece

// Piece is one part of a Template.
type Piece struct {
	Kind   PieceKind
	Text   string
	Span   sqltext.Span
	Filter *Filter
	Table  *schema.Table
}

// PieceKind says what a Piece writes.
type PieceKind uint8

// The values of PieceKind.
const (
	Text           PieceKind = iota
	Excerpt                  // the text of Span
	Keep                     // the text of Span, and the comments and hints before it
	Label                    // the text of Span as a string, to keep a column's name
	KeyList                  // those values of Filter that belong to the shard
	Owned                    // a condition for the rows of Table that belong to the shard; Text qualifies its columns
	PartName                 // the name of the physical table of Table, which is split
	FirstPartName            // that of its first on the shard
	PartConstraint           // the name that its constraint Text has there
	RowLimit                 // these seven write the Binding's fields
	RowOffset
	Bounds
	Restriction
	LockHolders
	ColumnsBefore
	ColumnsAfter
	SourceLock   // Text, unless the Binding's SourcesAreUnlocked
	LoadedField  // only package write knows it
	UnlessBinary // Text, or "binary" if the session has set its database's character set to that
	ForView      // Text, unless the session has the collation with which the view Table was made
	TimeOut      // the session's value of the variable Text, which the backends do not get

	LastInsertID
	RowCount
	FoundRows
	ErrorCount
	InTransaction
	ConnectionID
	Autocommit
	ReadRoute
	MaxLag
	WarningCount
	User

	NewUUID
	NewRandom // from 0 up to 1
	NewSeed   // a random string
)

// Substitution replaces some tokens wherever they are copied.
type Substitution struct {
	Span sqltext.Span
	With Template

	Physical bool // it names the parts of a split table, and so is not for text that is planned again
}

// SQL returns a template of fixed text.
func SQL(format string, args ...any) Template { return Template{{Text: fmt.Sprintf(format, args...)}} }

// Source returns a template that copies a span.
func Source(span sqltext.Span) Template { return Template{{Kind: Excerpt, Span: span}} }

// Join returns one template after another.
func Join(templates ...Template) Template { return slices.Concat(templates...) }

// Wrap returns a template between two pieces of SQL.
func Wrap(before string, inner Template, after string) Template {
	return Join(SQL("%s", before), inner, SQL("%s", after))
}

// ClientLock returns the name on the home shard for a client's named lock. That keeps it apart from
// the locks of the proxy and of the server's other users. A name that is not valid is left for the server to reject.
func ClientLock(name Template, d sqltext.Dialect) Template {
	length, longest, folded := "CHAR_LENGTH", 64, "LOWER"
	if d.MariaDB {
		length, longest, folded = "LENGTH", 192, ""
	}
	digest := Join(SQL("LEFT(SHA2(CONCAT(DATABASE(), ':', HEX(%s(CONVERT(", folded), name, SQL(" USING utf8mb4)))), 256), 40)"))
	return Join(SQL("IF(%s(", length), name, SQL(") BETWEEN 1 AND %d, CONCAT('shardgate:client:', ", longest), digest, SQL("), "), name, SQL(")"))
}

// Query returns a template's SQL for a shard, on which a split table is at the part that Sites has pinned, or its first.
// It is valid until the next call.
func (b *Binding) Query(t Template, shard int) wire.Query {
	return b.QueryAt(t, schema.Site{Shard: shard})
}

// QueryAt is Query for one of several sites.
func (b *Binding) QueryAt(t Template, site schema.Site) wire.Query {
	if t == nil && len(b.Plan.Substitutions) == 0 {
		return wire.Query{SQL: b.Statement.Text, Params: b.Params, Prepared: b.Prepared}
	}
	q := &b.query
	q.SQL, q.Params, q.Prepared = q.SQL[:0], q.Params[:0], b.Prepared
	if t == nil {
		b.appendText(q, 0, int32(len(b.Statement.Text)), site)
	}
	b.appendAt(q, t, site)
	return *q
}

// logical is the site of SQL that is for the planner, not for a shard.
var logical = schema.Site{Part: -1}

// Append adds a template's SQL, in logical names, and the parameters that it uses, to q.
func (b *Binding) Append(q *wire.Query, t Template) { b.appendAt(q, t, logical) }

func (b *Binding) appendAt(q *wire.Query, t Template, site schema.Site) {
	s := b.Statement
	for i := range t {
		switch p := &t[i]; p.Kind {
		case Text:
			q.SQL = append(q.SQL, p.Text...)
		case Excerpt:
			b.appendSpan(q, p.Span, site)
		case Keep:
			start := s.At(p.Span.From - 1).End
			if first := s.At(p.Span.From); i > 0 && first.Start == start && first.Kind != sqltext.Symbol { // as in COUNT(*)FROM
				q.SQL = append(q.SQL, ' ')
			}
			b.appendText(q, start, s.At(p.Span.To-1).End, site)
		case Label:
			q.SQL = s.Dialect.AppendQuoted(q.SQL, columnName(s.Source(p.Span)))
		case KeyList:
			for n, value := range b.keysAt(p.Filter, site) {
				if n > 0 {
					q.SQL = append(q.SQL, ", "...)
				}
				b.appendSpan(q, value, site)
			}
		case Owned:
			q.SQL = append(append(append(q.SQL, '('), p.Table.NotStray(site, p.Text)...), ')')
		case PartName:
			q.SQL = sqltext.AppendName(q.SQL, p.Table.NameAt(b.SiteFor(p.Table, site)))
		case FirstPartName:
			q.SQL = sqltext.AppendName(q.SQL, p.Table.NameAt(schema.Site{Shard: site.Shard}))
		case PartConstraint:
			q.SQL = sqltext.AppendName(q.SQL, p.Table.ConstraintAt(site, p.Text))
		case RowLimit:
			q.SQL = strconv.AppendUint(q.SQL, b.RowLimit, 10)
		case RowOffset:
			q.SQL = strconv.AppendUint(q.SQL, b.RowOffset, 10)
		case LockHolders:
			q.SQL = append(q.SQL, b.LockHolders...)
		case TimeOut:
			q.SQL = fmt.Appendf(q.SQL, "(%s | 0)", b.Session.Settings.Value(p.Text))
		case UnlessBinary:
			if b.Session.LoadsBinary {
				q.SQL = append(q.SQL, "CONCAT('binary')"...)
			} else {
				q.SQL = append(q.SQL, p.Text...)
			}
		case ForView:
			if b.Session.Settings.Value("collation_connection") != sqltext.QuoteText(p.Table.Definition.Collation) {
				q.SQL = append(q.SQL, p.Text...)
			}
		case SourceLock:
			if !b.SourcesAreUnlocked {
				q.SQL = append(q.SQL, p.Text...)
			}
		case ColumnsBefore:
			q.SQL = append(q.SQL, b.ColumnsBefore...)
		case ColumnsAfter:
			q.SQL = append(q.SQL, b.ColumnsAfter...)
		case Bounds:
			q.SQL = append(q.SQL, b.Bounds...)
		case Restriction:
			b.appendAt(q, b.Restriction, site)
		default:
			q.SQL = b.appendValue(q.SQL, p.Kind)
		}
	}
}

// columnName cuts an expression's text as a server does when it names a column after it.
func columnName(text []byte) []byte {
	end := min(len(text), 255)
	for end < len(text) && end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}

func (b *Binding) appendSpan(q *wire.Query, span sqltext.Span, site schema.Site) {
	if !span.Empty() {
		b.appendText(q, b.Statement.Tokens[span.From].Start, b.Statement.Tokens[span.To-1].End, site)
	}
}

// appendText copies a range of the statement's bytes, with the substitutions that lie in it.
func (b *Binding) appendText(q *wire.Query, start, end int32, site schema.Site) {
	tokens, all := b.Statement.Tokens, b.Plan.Substitutions
	first := sort.Search(len(all), func(i int) bool { return tokens[all[i].Span.From].Start >= start })
	for _, sub := range all[first:] {
		from, to := tokens[sub.Span.From].Start, tokens[sub.Span.To-1].End
		if sub.Physical && site == logical {
			continue
		}
		if to > end {
			break
		}
		if from < start { // it lies within the last
			continue
		}
		b.appendVerbatim(q, start, from)
		q.SQL = append(q.SQL, ' ')
		b.appendAt(q, sub.With, site)
		start = to
	}
	b.appendVerbatim(q, start, end)
}

func (b *Binding) appendVerbatim(q *wire.Query, start, end int32) {
	q.SQL = append(q.SQL, b.Statement.Text[start:end]...)
	if markers := b.Statement.Markers; len(b.Params) > 0 {
		for i, _ := slices.BinarySearch(markers, start); i < len(markers) && markers[i] < end; i++ {
			q.Params = append(q.Params, b.Params[i])
		}
	}
}

// appendValue writes a value in a form that has the type of the function which it stands for.
func (b *Binding) appendValue(dst []byte, kind PieceKind) []byte {
	const signedBigint, unsignedBigint = "(%d + 0 * 10000000000)", "(%d | 0)"
	switch session := b.Session; kind {
	case LastInsertID:
		return fmt.Appendf(dst, unsignedBigint, session.LastInsertID)
	case RowCount:
		return fmt.Appendf(dst, signedBigint, session.RowCount)
	case FoundRows:
		return fmt.Appendf(dst, "(%d + 0 * FOUND_ROWS())", session.Found) // of which MySQL warns
	case ErrorCount:
		return fmt.Appendf(dst, unsignedBigint, session.Diagnostics.Errors())
	case InTransaction:
		return fmt.Appendf(dst, unsignedBigint, session.Status()&mysql.SERVER_STATUS_IN_TRANS)
	case ConnectionID:
		return fmt.Appendf(dst, "CAST(%d AS UNSIGNED)", session.ID)
	case Autocommit:
		if session.Autocommit {
			return fmt.Appendf(dst, signedBigint, 1)
		}
		return fmt.Appendf(dst, signedBigint, 0)
	case ReadRoute:
		if session.ReadsPrimary {
			return append(dst, "CONCAT('primary')"...)
		}
		return append(dst, "CONCAT('auto')"...)
	case MaxLag:
		return fmt.Appendf(dst, "NULLIF(%e, 0)", session.MaxLag.Seconds())
	case WarningCount:
		return fmt.Appendf(dst, unsignedBigint, session.Diagnostics.Count)
	case User:
		return append(dst, sqltext.SystemText(session.User.Name+"@"+session.Host)...)
	case NewUUID:
		return fmt.Appendf(dst, "CONCAT('%s')", uuid.Must(uuid.NewUUID()))
	case NewRandom:
		return strconv.AppendFloat(dst, mathrand.Float64(), 'e', -1, 64)
	default:
		return fmt.Appendf(dst, "'%s'", rand.Text())
	}
}
