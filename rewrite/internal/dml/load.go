package dml

import (
	"cmp"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// A loadReader reads the clauses of LOAD DATA in their order.
type loadReader struct {
	*draft.Builder
	i   int
	err error
}

func (r *loadReader) takes(phrase ...string) bool {
	before := r.i
	r.i = r.Skip(r.i, phrase...)
	return r.i > before
}

func (r *loadReader) text() string {
	t := r.At(r.i)
	value := r.Unquote(t)
	if t.Kind == sqltext.Hex {
		value, _ = r.AppendHex(nil, t) // a server would fill up an odd number of digits
	} else if t.Kind != sqltext.String {
		r.err = cmp.Or(r.err, r.SyntaxError(r.i))
	}
	r.i++
	return string(value)
}

// Load plans LOAD DATA LOCAL as the INSERT that its lines will become.
func Load(b *draft.Builder) (plan.Action, error) {
	b.Plan.Reusable = false
	r := &loadReader{Builder: b, i: b.Skip(b.Skip(2, "LOW_PRIORITY"), "CONCURRENT")}
	switch {
	case b.Is(r.i, "INFILE"):
		return nil, draft.ErrServerFiles
	case !b.Is(1, "DATA") || !r.takes("LOCAL", "INFILE"):
		return b.Unsupported("LOAD statements of this form"), nil
	}
	load := &plan.Load{File: r.text(), Replace: r.takes("REPLACE")}
	r.takes("IGNORE")
	if !r.takes("INTO", "TABLE") {
		return nil, b.SyntaxError(r.i)
	}
	target, err := b.TableAt(r.i)
	if err = cmp.Or(r.err, err, b.CheckWritable()); err != nil {
		return nil, err
	}
	if target.Definition == nil {
		return nil, draft.MissingTable(b.Plan.Database, target.Spelled)
	}
	r.i = target.To
	if r.takes("PARTITION") {
		r.i = b.After(r.i)
	}
	verb := "INSERT IGNORE"
	if load.Replace {
		verb = "REPLACE"
	}
	load.Head = plan.Wrap(verb+" INTO "+sqltext.QuoteName(b.Plan.Database.Name)+"."+sqltext.QuoteName(target.Spelled)+" ",
		plan.Source(syntax.Span(target.To, r.i)), "")
	if r.takes("CHARACTER", "SET") || r.takes("CHARSET") {
		load.Charset, r.i = strings.ToLower(b.Name(r.i)), r.i+1
	}
	r.format(load)
	return &plan.Mutate{Input: load}, cmp.Or(r.err, target.Unusable, access.Uses(b, b.Plan.Database, target.Table, true), r.values(load, target.Definition))
}

func (r *loadReader) format(load *plan.Load) {
	f := &load.Format
	*f = (plan.LoadFormat{FieldEnd: "\t", LineEnd: "\n"})
	if r.Dialect.Mode&sqltext.NoBackslashEscapes == 0 {
		f.Escape = `\`
	}
	options := func(values map[string]*string) {
		for r.takes("OPTIONALLY"); r.Is(r.i+1, "BY") && values[strings.ToUpper(r.Name(r.i))] != nil; r.takes("OPTIONALLY") {
			value := values[strings.ToUpper(r.Name(r.i))]
			r.i += 2
			*value = r.text()
		}
	}
	if r.takes("FIELDS") || r.takes("COLUMNS") {
		options(map[string]*string{"TERMINATED": &f.FieldEnd, "ENCLOSED": &f.Enclosure, "ESCAPED": &f.Escape})
	}
	if r.takes("LINES") {
		options(map[string]*string{"STARTING": &f.LineStart, "TERMINATED": &f.LineEnd})
	}
	if r.Is(r.i, "IGNORE") && r.At(r.i+1).Kind == sqltext.Integer && r.Is(r.i+2, "LINES", "ROWS") {
		_, load.Skip, _ = wire.ParseInteger(r.Bytes(r.Tokens[r.i+1]))
		r.i += 3
	}
	const longest = 1024
	if len(f.Enclosure) > 1 || len(f.Escape) > 1 {
		r.err = wire.Errorf(mysql.ER_WRONG_FIELD_TERMINATORS, "Field separator argument is not what is expected; check the manual")
	} else if f.FieldEnd == "" || f.LineEnd == "" || f.FieldEnd == f.LineEnd || len(f.FieldEnd+f.LineEnd+f.LineStart) > longest {
		r.err = wire.Refuse("this format in LOAD DATA", "the proxy must tell fields and lines apart", "end each with a short mark of its own")
	}
}

// values reads the list of columns and variables, and the SET clause.
func (r *loadReader) values(load *plan.Load, d *schema.Definition) error {
	var targets []sqltext.Span
	if r.Is(r.i, "(") {
		targets, r.i = r.Split(r.Inside(r.i)), r.After(r.i)
	}
	var names []string
	fields := map[string]int{} // of the variables
	field := func(n int) plan.Template { return plan.Template{{Kind: plan.LoadedField, Span: syntax.Span(n, n)}} }
	add := func(column *schema.Column) {
		if column != nil {
			names, load.Values = append(names, column.Name), append(load.Values, field(len(load.Columns)))
		}
		load.Columns = append(load.Columns, column)
	}
	if targets == nil {
		all, _ := InsertedColumns(d, nil) // only names can be wrong
		for _, column := range all {
			add(column)
		}
	}
	for n, target := range targets {
		column := d.Column(r.Name(target.To - 1))
		if r.At(target.From).Kind == sqltext.UserVariable {
			_, name := r.Variable(target.From)
			fields[name] = n
			load.Variables = append(load.Variables, plan.LoadedVariable{Name: plan.Source(target), Key: "@" + name, Field: n})
		} else if column == nil {
			return wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'field list'", r.Name(target.To-1))
		}
		add(column)
	}
	if r.i < len(r.Tokens) && !r.takes("SET") {
		return r.SyntaxError(r.i)
	}
	for _, item := range r.Split(syntax.Span(r.i, len(r.Tokens))) {
		equals := r.Find(item, "=", ":=")
		value, name := syntax.Span(equals+1, item.To), r.Name(equals-1)
		if value.Empty() || r.Find(value, ")") < value.To {
			return r.SyntaxError(equals)
		}
		if schema.IndexOf(names, name) >= 0 {
			return wire.Refuse("a column that LOAD DATA both reads and sets", "it becomes an INSERT", "read the field into a variable")
		}
		var edits []syntax.Edit
		for i := value.From; i < value.To; i++ {
			if _, variable := r.Variable(i); r.Tokens[i].Kind == sqltext.UserVariable {
				if n, isField := fields[variable]; isField {
					edits = append(edits, syntax.Replace(syntax.Span(i, i+1), field(n)))
				}
			}
		}
		names, load.Values = append(names, name), append(load.Values, syntax.Splice(value, edits))
	}
	load.Head = plan.Join(load.Head, plan.SQL(" (%s) VALUES ", sqltext.QuoteNames(names)))
	r.Plan.ReadsClock = true
	return nil
}
