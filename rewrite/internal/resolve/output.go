package resolve

import (
	"bytes"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// maxStarColumns bounds the columns that the stars of one statement are listed as, since nested ones multiply.
const maxStarColumns = 20_000

// An Output is a column of a block's result.
type Output struct {
	Meaning        // of Expr, or of the column that a * stands for
	Name    string // empty if a server names it by its text
	Field   *ast.SelectField
	Expr    ast.ExprNode // nil if it comes from a *
	Tokens  sqltext.Span // of Expr
	Unknown bool         // it stands for a * whose columns, or whose order of them, the proxy cannot tell

	isGuarded bool // it is a string, on whose value the plan depends
}

func (o *Output) isRenamed() bool {
	name, isColumn := syntax.Bare(o.Expr).(*ast.ColumnNameExpr)
	return o.Expr != nil && (!isColumn || !strings.EqualFold(name.Name.Name.O, o.Name))
}

// results is the columns of a query, by their names.
type results struct {
	all      []*Output
	named    map[string][]*Output // in lower case
	unnamed  []*Output
	complete bool

	hasWordsAsNames bool // some unnamed one, such as 'a' or NULL, may have a name that needs no quotes
}

func (w *walker) resultsOf(outputs []*Output) results {
	r := results{all: outputs, named: make(map[string][]*Output, len(outputs)), complete: outputs != nil}
	for _, o := range outputs {
		switch name := strings.ToLower(o.Name); {
		case o.Unknown:
			r.complete = false
		case name == "":
			_, isLiteral := syntax.Bare(o.Expr).(ast.ValueExpr)
			isWord := o.Tokens.To == o.Tokens.From+1 && w.At(o.Tokens.From).Kind != sqltext.Integer
			isText := isLiteral && w.At(o.Tokens.To-1).Kind != sqltext.Integer
			r.unnamed, r.hasWordsAsNames = append(r.unnamed, o), r.hasWordsAsNames || isWord || isText || w.Is(o.Tokens.From, "NAME_CONST")
		default:
			r.named[name] = append(r.named[name], o)
		}
	}
	return r
}

// listOutputs notes the columns of a block whose select list has been walked.
func (w *walker) listOutputs(b *Block) {
	for _, field := range b.Fields {
		if field.WildCard != nil {
			b.Outputs = append(b.Outputs, w.expand(field, b)...)
			continue
		}
		o := &Output{Meaning: w.MeaningOf(field.Expr), Name: syntax.NameOf(field), Field: field, Expr: field.Expr, Tokens: w.valueSpan(field)}
		if last := w.FieldSpan(field).To - 1; field.AsName.O != "" && w.At(last).Kind == sqltext.String {
			w.Guard(last)
			o.Name = w.Name(last)
		}
		b.Outputs = append(b.Outputs, o)
	}
	b.results = w.resultsOf(b.Outputs)
}

// expand returns the columns of a *. If it cannot tell all of them and their order, an Unknown one comes first.
func (w *walker) expand(field *ast.SelectField, b *Block) []*Output {
	star := &ast.ColumnName{Schema: field.WildCard.Schema, Table: field.WildCard.Table}
	var outputs []*Output
	isKnown := true
	for _, src := range b.Sources {
		if star.Table.O != "" && !mayQualify(star, src) {
			continue
		}
		columns, all := starOf(src)
		if star.Table.O == "" && (src.Merged != nil || src.AllMerged) { // merged columns come first, and once
			all = false
			columns = slices.DeleteFunc(columns, func(o *Output) bool { return src.AllMerged || schema.IndexOf(src.Merged, o.Name) >= 0 })
		}
		w.starColumns += len(columns)
		if w.starColumns > maxStarColumns || star.Table.O != "" && !w.IsSameName(star.Table.O, src.Alias) {
			outputs = nil
			break
		}
		outputs, isKnown = append(outputs, columns...), isKnown && all
	}
	if !isKnown || outputs == nil {
		outputs = slices.Insert(outputs, 0, &Output{Unknown: true})
	}
	for _, o := range outputs {
		o.Field = field
	}
	return outputs
}

// starOf returns the visible columns of a source that have names, and whether those are all.
func starOf(src *Source) (outputs []*Output, all bool) {
	if d := src.Definition(); d != nil {
		for i := range d.Columns {
			if column := &d.Columns[i]; !column.Invisible {
				outputs = append(outputs, &Output{Meaning: src.tableColumn(column), Name: column.Name})
			}
		}
		return outputs, true
	}
	for _, o := range src.columns.all {
		if o.Name != "" {
			outputs = append(outputs, &Output{Meaning: src.derivedColumn(o), Name: o.Name})
		}
	}
	return outputs, src.columns.complete && src.columns.unnamed == nil
}

// columnsOf returns those of a derived table or a CTE, which its first block gives. Unless names is nil, it renames them.
func (w *walker) columnsOf(query ast.Node, names []string) results {
	var own results
	if first := w.firstBlock(query); first != nil {
		own = first.results
	}
	if names == nil {
		return own
	}
	renamed := make([]*Output, len(names))
	for i, name := range names {
		renamed[i] = &Output{Name: name}
		if own.complete && len(own.all) == len(names) {
			renamed[i].Meaning = own.all[i].Meaning
		}
	}
	return w.resultsOf(renamed)
}

// firstBlock returns nil for a query that has not been walked yet.
func (q *Query) firstBlock(query ast.Node) *Block {
	switch n := query.(type) {
	case *ast.SubqueryExpr:
		return q.firstBlock(n.Query)
	case *ast.SetOprStmt:
		return q.firstBlock(n.SelectList)
	case *ast.SetOprSelectList:
		return q.firstBlock(n.Selects[0])
	case *ast.SelectStmt:
		return q.Blocks[n]
	}
	return nil
}

// selected reports whether a block's result has a column of some name. It returns that column, or nil if several that may differ have the name.
func (w *walker) selected(b *Block, name string) (found *Output, isSelected bool) {
	matches := slices.Clip(b.results.named[strings.ToLower(name)])
	if b.results.hasWordsAsNames || !isPlainName(name) {
		for _, o := range b.results.unnamed {
			if w.hasTextAsName(o, name) {
				matches = append(matches, o)
			}
		}
	}
	if matches == nil || slices.ContainsFunc(matches[1:], func(o *Output) bool { return !o.IsSameColumn(matches[0].Meaning) }) {
		return nil, matches != nil
	}
	return matches[0], true
}

// hasTextAsName reports whether an expression without an alias has the given name. The plan then depends on that text.
func (w *walker) hasTextAsName(o *Output, name string) bool {
	if first := o.Tokens.From; w.At(first).Kind == sqltext.String && o.Tokens.To == first+1 {
		if !o.isGuarded {
			o.isGuarded = true
			w.Guard(first)
		}
		return strings.EqualFold(w.Name(first), name)
	}
	isSame := bytes.EqualFold(w.Source(o.Tokens), []byte(name))
	w.Plan.Reusable = w.Plan.Reusable && !isSame // its spacing counts too
	return isSame
}
