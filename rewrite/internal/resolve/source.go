package resolve

import (
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/syntax"
)

// A Source is one table in a FROM clause.
type Source struct {
	syntax.TableRef
	Alias    string
	Block    *Block // whose FROM clause it is in
	Nullable bool   // an outer join may fill its columns with NULL

	Table    *schema.Table // nil for a derived table or a CTE
	Database *schema.Database
	Reach    int         // its index in the route, if it is sharded
	Listing  ListingKind // of a view of information_schema

	CTE     *CTE
	Query   ast.Node // of a derived table or a CTE
	Inner   *Block   // that query, if it is one SELECT and nothing else reads it
	columns results  // of that query

	// Columns that USING or NATURAL has merged into the other side's, so that a bare name does not mean them.
	Merged    []string
	AllMerged bool
}

// Sharded reports whether the source is a sharded table.
func (s *Source) Sharded() bool { return s.Table != nil && s.Table.Sharded() }

// Definition returns that of a table or a view, or nil if the catalog has none.
func (s *Source) Definition() *schema.Definition {
	if s.Table == nil {
		return nil
	}
	return s.Table.Definition
}

// Flatten returns sources, and those inside them that an Origin may be of. With intact, it leaves out what an outer join may have filled with NULL.
func Flatten(sources []*Source, intact bool) (all []*Source) {
	for _, src := range sources {
		if intact && src.Nullable {
			continue
		}
		all = append(all, src)
		if src.Inner != nil {
			all = append(all, Flatten(src.Inner.Sources, intact)...)
		}
	}
	return all
}

// column returns the meaning of a name as one of the source's columns.
func (s *Source) column(name string) (Meaning, presence) {
	if d := s.Definition(); d != nil {
		if column := d.Column(name); column != nil {
			return s.tableColumn(column), present
		}
		return Meaning{}, absent
	}
	if found := s.columns.named[strings.ToLower(name)]; found != nil {
		return s.derivedColumn(found[0]), present
	}
	if s.columns.complete && (s.columns.unnamed == nil || isPlainName(name) && !s.columns.hasWordsAsNames) {
		return Meaning{}, absent
	}
	return Meaning{}, possible
}

func (s *Source) tableColumn(column *schema.Column) Meaning {
	ref := ColumnRef{s, column}
	return Meaning{Block: s.Block, Column: ref, Origin: ref, Base: ref}
}

func (s *Source) derivedColumn(o *Output) Meaning {
	m := Meaning{Block: s.Block, Derived: DerivedRef{s, o}}
	if s.Inner == nil || o.Block != s.Inner || o.Base.Source == nil || !s.Inner.Passes(o.Base) {
		return m
	}
	m.Base = o.Base
	if equalMeansSame := o.Base.Column.Collation == ""; equalMeansSame || s.Inner.IsRowByRow() {
		m.Origin = o.Origin
	}
	return m
}
