package dml

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// translate replaces the view's columns in a span by what they stand for.
func (w *viewWrite) translate(within sqltext.Span) error {
	endOfSubquery := 0
	for i := within.From; i < within.To; i++ {
		if w.Is(i, "(") && w.Is(i+1, "SELECT", "WITH", "TABLE") {
			endOfSubquery = max(endOfSubquery, w.After(i))
		}
		if !w.IsName(i) {
			continue
		}
		name := syntax.Span(i, w.EndOfName(i))
		if w.mayBeColumn(name) {
			if err := w.translateName(name, i < endOfSubquery || w.isJoined); err != nil {
				return err
			}
		}
		i = name.To - 1
	}
	return nil
}

// mayBeColumn tells a column from a function, an alias and a keyword such as that of INTERVAL 1 DAY or DATE '2024-01-01'.
func (w *viewWrite) mayBeColumn(name sqltext.Span) bool {
	followsValue := w.At(name.From-1).Kind >= sqltext.Marker || w.Is(name.From-1, ")", "AS", "COLLATE", "USING")
	followsColumn := w.At(name.From-1).Kind == sqltext.QuotedName || w.Is(name.From-2, "INTERVAL", ".") && w.IsName(name.From-1)
	isUnit := w.Is(name.From-1, "(") && w.Is(name.From-2, "EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF")
	return !followsValue && !followsColumn && !isUnit && !w.Is(name.To, "(") && w.At(name.To).Kind != sqltext.String
}

// translateName replaces one name. amongOthers says that other tables' columns can be meant where it stands.
func (w *viewWrite) translateName(name sqltext.Span, amongOthers bool) error {
	last := name.To - 1
	column, isQualified := w.column(w.Name(last)), name.From < last
	isOwn := isQualified && w.IsSameName(w.Name(last-2), w.alias)
	isHidden := column == nil && w.base.Definition.Column(w.Name(last)) != nil
	isUnchanged := column != nil && column.base != nil && strings.EqualFold(column.base.Name, column.name)
	switch {
	case isOwn && column != nil:
	case isOwn, isQualified && w.IsSameName(w.Name(last-2), w.base.Name()) && !amongOthers, isHidden && !isQualified && !amongOthers:
		return wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'field list'", w.Name(last))
	case isUnchanged || column == nil && !isHidden || isQualified && !w.inserts():
		return nil
	case isQualified || amongOthers:
		return w.refuse("the proxy cannot tell which table's column " + w.Name(last) + " is")
	}
	w.edits = append(w.edits, syntax.Replace(name, plan.SQL(" %s ", column.sql)))
	return nil
}
