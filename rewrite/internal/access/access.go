// Package access notes the tables that a statement reads or writes, with all that it reaches through them,
// and holds those against LOCK TABLES.
package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/program"
	"shardgate/rewrite/internal/syntax"
)

// Uses notes that the statement names a table. Under LOCK TABLES, that must be among the locked ones.
func Uses(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) error {
	if t.Definition.IsUneven() && b.HasStar(syntax.Span(b.Find(b.All(), "RETURNING"), len(b.Tokens))) {
		return draft.ErrUnevenStar
	}
	if own := b.Catalog.Own; own != nil && own.Locked != nil && !t.Temporary {
		if _, locked := own.Locked[d.NameOf(t)]; !locked {
			return wire.Errorf(mysql.ER_TABLE_NOT_LOCKED, "Table '%s' was not locked with LOCK TABLES", t.Name())
		}
		for i := range b.Tokens {
			writes = writes || b.HasPhrase(i, "FOR", "UPDATE")
		}
	}
	touchesNamed(b, d, t, writes)
	return reaches(b, d, t, writes)
}

// Reaches notes that the statement needs a table, if only through a stored program.
func Reaches(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) error {
	for _, reached := range append(draft.BasesOf(d, t), t) {
		touchesHidden(b, d, reached, writes)
	}
	return reaches(b, d, t, writes)
}

func reaches(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) error {
	err := cmp.Or(reachesOne(b, d, t, writes), program.CheckUnseenEffects(b, d, t, writes))
	for _, base := range draft.BasesOf(d, t) {
		err = cmp.Or(err, reachesOne(b, d, base, writes && !b.Is(0, "CREATE", "ALTER", "DROP", "RENAME")))
	}
	if writes && !b.OnlyAdds() && !b.ChangesSchema() {
		for _, child := range childrenOf(d, append(draft.BasesOf(d, t), t), schema.ForeignKey.Acts) {
			awaits(b, d, child)
		}
	}
	if err == nil && writes && b.Catalog.Own != nil && !t.Temporary {
		err = checkOwnReadLocks(b, d, t)
	}
	return err
}

func reachesOne(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) error {
	if t.Temporary {
		return nil
	}
	if mayWrite, locked := cmp.Or(b.Catalog.Own, &schema.Own{}).Locked[d.NameOf(t)]; locked && writes && !mayWrite {
		return wire.Errorf(mysql.ER_TABLE_NOT_LOCKED_FOR_WRITE, "Table '%s' was locked with a READ lock and can't be updated", t.Name())
	}
	awaits(b, d, t)
	return nil
}

// awaits has the statement wait at a table's gate, unless the session has locked the table itself.
func awaits(b *draft.Builder, d *schema.Database, t *schema.Table) {
	name := d.NameOf(t)
	if _, locked := cmp.Or(b.Catalog.Own, &schema.Own{}).Locked[name]; locked {
		return
	}
	gates := []string{name.Table}
	if t.Definition == nil && !b.ChangesSchema() {
		gates = append(gates, schema.NewTables)
	}
	for _, gate := range gates {
		if awaited := (plan.LockedName{Database: d, Table: gate}); !slices.Contains(b.Plan.Awaits, awaited) {
			b.Plan.Awaits = append(b.Plan.Awaits, awaited)
		}
	}
}

// childrenOf returns the other tables that lead to some by a chain of foreign keys of the given kind.
func childrenOf(d *schema.Database, parents []*schema.Table, counts func(schema.ForeignKey) bool) []*schema.Table {
	all := slices.Clone(parents)
	for n := 0; n < len(all); n++ {
		leadsHere := func(key schema.ForeignKey) bool { return counts(key) && strings.EqualFold(key.Parent, all[n].Name()) }
		for _, child := range d.Tables {
			if child.Definition != nil && slices.ContainsFunc(child.Definition.ForeignKeys, leadsHere) && !slices.Contains(all, child) {
				all = append(all, child)
			}
		}
	}
	return all[len(parents):]
}

// checkOwnReadLocks refuses a write that would wait for the session's own READ locks, which other connections hold.
// A server opens for writing all the tables that an UPDATE joins, and those to which a change may cascade.
func checkOwnReadLocks(b *draft.Builder, d *schema.Database, written *schema.Table) error {
	opened := append(draft.BasesOf(d, written), written)
	if !b.OnlyAdds() {
		opened = append(opened, childrenOf(d, opened, func(key schema.ForeignKey) bool { return b.ChangesSchema() || key.Acts() })...)
	}
	if verb := b.Find(b.All(), "UPDATE"); b.Is(0, "UPDATE", "WITH") {
		for i := range syntax.TableNames(b.Statement, syntax.Span(verb, b.Find(b.All(), "SET"))) {
			t := d.Table(b.Name(i))
			opened = append(append(opened, t), draft.BasesOf(d, t)...)
		}
	}
	for _, t := range opened {
		if mayWrite, locked := b.Catalog.Own.Locked[d.NameOf(t)]; locked && !mayWrite {
			return wire.Refuse("this write while "+t.Name()+" is locked for reading",
				"it would wait for the session's own lock", "lock that table for writing too")
		}
	}
	return nil
}
