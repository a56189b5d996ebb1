package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

func (p *planner) lockTables() (plan.Action, error) {
	if !p.Is(1, "TABLE", "TABLES") {
		return p.unsupported(p.phrase(span(0, min(2, len(p.Tokens)))) + " statements"), nil
	}
	p.plan.Reusable = false
	action, items := &plan.LockTables{}, p.Split(span(2, len(p.Tokens)))
	if p.Is(0, "UNLOCK") != (items == nil) || p.Is(len(p.Tokens)-1, ",") {
		return nil, p.syntaxError(2)
	}
	for _, item := range items {
		name, err := p.tableAt(item.From)
		if err != nil {
			return nil, err
		}
		mode := p.Find(span(name.to, item.To), "READ", "WRITE")
		writes := p.Is(mode, "WRITE")
		switch {
		case mode == item.To || p.Skip(mode+1, "LOCAL") != item.To:
			return nil, p.syntaxError(mode)
		case name.Definition == nil:
			return nil, missingTable(p.plan.Database, name.spelled)
		case writes && p.session.User.ReadOnly:
			return nil, p.checkWritable()
		case !name.Temporary:
			for _, t := range append(basesOf(p.plan.Database, name.Table), name.Table) {
				action.Locks = withLock(action.Locks, t, writes)
			}
		}
	}
	action.Unlocks = items == nil
	return action, nil
}

func withLock(locks []plan.TableLock, t *schema.Table, writes bool) []plan.TableLock {
	if i := slices.IndexFunc(locks, func(l plan.TableLock) bool { return l.Table == t }); i >= 0 {
		locks[i].Writes = locks[i].Writes || writes
		return locks
	}
	return append(locks, plan.TableLock{Table: t, Writes: writes})
}

// uses notes that the statement names a table. Under LOCK TABLES, that must be among the locked ones.
func (p *planner) uses(d *schema.Database, t *schema.Table, writes bool) error {
	if t.Definition.IsUneven() && p.hasStar(span(p.Find(p.All(), "RETURNING"), len(p.Tokens))) {
		return errUnevenStar
	}
	if own := p.catalog.Own; own != nil && own.Locked != nil && !t.Temporary {
		if _, locked := own.Locked[d.NameOf(t)]; !locked {
			return wire.Errorf(mysql.ER_TABLE_NOT_LOCKED, "Table '%s' was not locked with LOCK TABLES", t.Name())
		}
		for i := range p.Tokens {
			writes = writes || p.HasPhrase(i, "FOR", "UPDATE")
		}
	}
	return p.reaches(d, t, writes)
}

// reaches notes that the statement needs a table, if only through a stored program.
func (p *planner) reaches(d *schema.Database, t *schema.Table, writes bool) error {
	err := cmp.Or(p.reachesOne(d, t, writes), p.checkUnseenEffects(d, t, writes))
	for _, base := range basesOf(d, t) {
		err = cmp.Or(err, p.reachesOne(d, base, writes && !p.Is(0, "CREATE", "ALTER", "DROP", "RENAME")))
	}
	if writes && !p.onlyAdds() && !p.changesSchema() {
		for _, child := range childrenOf(d, append(basesOf(d, t), t), cascades) {
			p.awaits(d, child)
		}
	}
	if err == nil && writes && p.catalog.Own != nil && !t.Temporary {
		err = p.checkOwnReadLocks(d, t)
	}
	return err
}

func (p *planner) reachesOne(d *schema.Database, t *schema.Table, writes bool) error {
	if t.Temporary {
		return nil
	}
	if mayWrite, locked := cmp.Or(p.catalog.Own, &schema.Own{}).Locked[d.NameOf(t)]; locked && writes && !mayWrite {
		return wire.Errorf(mysql.ER_TABLE_NOT_LOCKED_FOR_WRITE, "Table '%s' was locked with a READ lock and can't be updated", t.Name())
	}
	p.awaits(d, t)
	return nil
}

// awaits has the statement wait at a table's gate, unless the session has locked the table itself.
func (p *planner) awaits(d *schema.Database, t *schema.Table) {
	name := d.NameOf(t)
	if _, locked := cmp.Or(p.catalog.Own, &schema.Own{}).Locked[name]; locked {
		return
	}
	gates := []string{name.Table}
	if t.Definition == nil && !p.changesSchema() {
		gates = append(gates, schema.NewTables)
	}
	for _, gate := range gates {
		if awaited := (plan.LockedName{Database: d, Table: gate}); !slices.Contains(p.plan.Awaits, awaited) {
			p.plan.Awaits = append(p.plan.Awaits, awaited)
		}
	}
}

func (p *planner) changesSchema() bool {
	return p.Is(0, "CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "OPTIMIZE")
}

// onlyAdds reports whether a write changes no row that is there already.
func (p *planner) onlyAdds() bool {
	return p.Is(0, "INSERT", "LOAD") && !p.mentions(p.All(), "UPDATE", "REPLACE")
}

func cascades(key schema.ForeignKey) bool { return key.Follows || key.Clears || key.Deletes }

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
func (p *planner) checkOwnReadLocks(d *schema.Database, written *schema.Table) error {
	opened := append(basesOf(d, written), written)
	if !p.onlyAdds() {
		opened = append(opened, childrenOf(d, opened, func(key schema.ForeignKey) bool { return p.changesSchema() || cascades(key) })...)
	}
	if verb := p.Find(p.All(), "UPDATE"); p.Is(0, "UPDATE", "WITH") {
		for i := range tableNames(p.Statement, span(verb, p.Find(p.All(), "SET"))) {
			t := d.Table(p.Name(i))
			opened = append(append(opened, t), basesOf(d, t)...)
		}
	}
	for _, t := range opened {
		if mayWrite, locked := p.catalog.Own.Locked[d.NameOf(t)]; locked && !mayWrite {
			return wire.Refuse("this write while "+t.Name()+" is locked for reading", "it would wait for the session's own lock", "lock that table for writing too")
		}
	}
	return nil
}
