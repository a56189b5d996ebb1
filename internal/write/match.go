package write

import (
	"cmp"
	"fmt"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A match is the rows that have one of some ids, and meet a condition. One of the two may be left out.
type match struct {
	ids       []schema.ID
	condition wire.Query
}

// about returns a statement about the matching rows of a site, of which belonging picks its own or its strays.
func about(verb string, t *schema.Table, site schema.Site, m match, belonging, tail string) wire.Query {
	from := sqltext.QuoteName(t.NameAt(site))
	if m.ids != nil {
		verb, from = backend.Unguarded(verb), withIDs(t, from, m.ids)
	}
	return wire.Query{
		SQL:    fmt.Appendf(nil, "%s FROM %s WHERE (%s) AND %s %s", verb, from, cmp.Or(string(m.condition.SQL), "TRUE"), belonging, tail),
		Params: m.condition.Params, Prepared: len(m.condition.Params) > 0, Once: true,
	}
}

func selectRows(t *schema.Table, columns string, site schema.Site, m match, tail string) wire.Query {
	return about("SELECT "+columns, t, site, m, t.NotStray(site, ""), tail)
}

func deleteRows(t *schema.Table, site schema.Site, m match) wire.Query {
	return about("DELETE "+sqltext.QuoteName(t.NameAt(site)), t, site, m, t.NotStray(site, ""), "")
}
