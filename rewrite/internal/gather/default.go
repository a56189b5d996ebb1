package gather

import (
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A copy has a column's default only if the statement may ask for it, since the catalog's text for one is not always exact.

// assignDefault plans SET column = DEFAULT, where that word is the given token.
func assignDefault(g *gatherer, src *resolve.Source, column *schema.Column, at int) {
	p, value := g.portion(src), ""
	switch {
	case column.Generated:
		value = syntax.Qualified(src.Alias, column)
	case column.AutoIncrement:
		value = "0"
	case hasExactDefault(column, g.Dialect) || !hasConstantDefault(column):
		p.defaulted = append(p.defaulted, column)
		return
	default:
		value = sqltext.QuoteName(src.Alias) + "." + plan.PartialPrefix + strconv.Itoa(len(p.fetched))
		p.fetched = append(p.fetched, column)
	}
	g.edits = append(g.edits, syntax.Replace(syntax.Span(at, at+1), plan.SQL(" %s", value)))
}

// insertedDefaults returns the columns whose defaults the listed rows of an INSERT may use, and the generated ones that all leave to the server.
func insertedDefaults(q *resolve.Query, text *dml.InsertText, columns []*schema.Column) (used, left []*schema.Column) {
	rows, defaults := text.CountDefaults(q.SQL)
	for i, column := range columns {
		given, asked := defaults[i] < rows, defaults[i] > 0
		named := text.IsListed && slices.ContainsFunc(q.References, func(r *resolve.Reference) bool { // before it is set, a column has its default
			return mayBeOfNewRow(r) && strings.EqualFold(r.Name.Name.O, column.Name)
		})
		if column.Generated && asked && !given {
			left = append(left, column)
		} else if asked || named {
			used = append(used, column)
		}
	}
	return used, left
}

// defaultClause returns what gives a column of a copy its default, if it is among the wanted ones or DEFAULT() names it.
func defaultClause(g *gatherer, c *plan.Copy, column *schema.Column, wanted []*schema.Column) string {
	if column.Default == "" || !slices.Contains(wanted, column) && !callsDefault(g.SQL, column) {
		return ""
	}
	construct, instead := "the default of "+column.Name+" in this statement over several shards", "write out its value"
	if !hasExactDefault(column, g.Dialect) {
		g.fail(wire.Refuse(construct, "the server's catalog may not show it exactly", instead))
	}
	isMissing := func(input *schema.Column) bool { return input.Generated || !slices.Contains(c.Columns, input) }
	if slices.ContainsFunc(defaultInputs(c.Table.Definition, column), isMissing) {
		g.fail(wire.Refuse(construct, "it depends on a column that is generated or left out", instead))
	}
	if column.Computed && !strings.HasPrefix(column.Default, "CURRENT_TIMESTAMP") {
		return " DEFAULT (" + column.Default + ")"
	}
	return " DEFAULT " + column.Default
}

func callsDefault(s *syntax.SQL, column *schema.Column) bool {
	for i := range s.Tokens {
		if s.HasPhrase(i, "DEFAULT", "(") && strings.EqualFold(s.Name(s.After(i+1)-2), column.Name) {
			return true
		}
	}
	return false
}

// hasExactDefault reports whether the catalog's text is surely the default. It has only six digits of a FLOAT.
func hasExactDefault(column *schema.Column, dialect sqltext.Dialect) bool {
	switch {
	case column.Default == "":
		return true
	case dml.MayMisstateDefault(column, dialect):
		return false
	case !hasConstantDefault(column):
		return true
	}
	return resolve.FamilyOf(column) != resolve.ByteStrings && (column.Type != "float" || strings.Trim(column.Default, "'") == "0")
}

func hasConstantDefault(column *schema.Column) bool {
	s := dml.ReadDefault(column)
	return !column.Computed && s.At(s.Skip(s.Skip(0, "_UTF8MB4"), "-")).Kind >= sqltext.Integer
}

// defaultInputs returns the columns that another's default is computed from.
func defaultInputs(d *schema.Definition, column *schema.Column) (inputs []*schema.Column) {
	s := dml.ReadDefault(column)
	for i, t := range s.Tokens {
		if t.Kind == sqltext.QuotedName && d.Column(s.Name(i)) != nil {
			inputs = append(inputs, d.Column(s.Name(i)))
		}
	}
	return inputs
}

// mayBeOfNewRow reports whether a name among an INSERT's listed values may be a column of the row that they make, as even one in a subquery can.
func mayBeOfNewRow(r *resolve.Reference) bool {
	return r.In.Node == nil || !r.IsColumn() && r.Alias == nil
}
