package program

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// AddTriggers adds the triggers that the builder's statement may fire by writing to a table or view.
func AddTriggers(b *draft.Builder, f *draft.Dependencies, t *schema.Table) error {
	return addTriggers(b, f, t, 0)
}

// addTriggers is AddTriggers for the statement that starts at token verb.
func addTriggers(b *draft.Builder, f *draft.Dependencies, written *schema.Table, verb int) error {
	hasOneEvent := b.Is(verb, "UPDATE", "DELETE")
	for _, t := range append(draft.BasesOf(f.Database, written), written) {
		for _, name := range triggersOf(f.Database, t) {
			stored, err := readStored(b, f.Database, name)
			if err != nil {
				return err
			}
			fires := !hasOneEvent || stored.Mentions(readHead(stored.SQL).events, strings.ToUpper(b.Name(verb)))
			if !fires || !t.Whole() && isOfOneShard(stored.SQL, f.Database) {
				continue
			}
			if err := cmp.Or(AddStored(b, f, name.Kind, name.Name), checkEverywhere(f.Database, t, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkEverywhere refuses a trigger that one of its table's shards lacks, as after an interrupted CREATE or DROP.
func checkEverywhere(d *schema.Database, t *schema.Table, name schema.ProgramName) error {
	for _, shard := range d.Programs[name].MissingOn {
		if i := slices.Index(d.Shards, shard); i >= 0 && t.Holders.Has(i) {
			return wire.Refuse("this write to "+t.Name(), "its trigger "+name.Name+" is missing on shard "+shard, "drop the trigger, and create it again")
		}
	}
	return nil
}

func triggersOf(d *schema.Database, t *schema.Table) (names []schema.ProgramName) {
	for name, program := range d.Programs {
		if strings.EqualFold(program.Table, t.Name()) && !t.Temporary {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b schema.ProgramName) int { return strings.Compare(a.Name, b.Name) })
	return names
}

// isOfOneShard reports whether a trigger's body names a physical database, as those do that a tool for online schema changes puts on a shard.
// What they do is that shard's own business.
func isOfOneShard(s *syntax.SQL, d *schema.Database) bool {
	for i := readHead(s).body; i < len(s.Tokens); i++ {
		if s.IsQualifier(i) && !isRowField(s, i) && d.Schemas[strings.ToLower(s.Name(i))] && d.Tables[strings.ToLower(s.Name(i))] == nil {
			return true
		}
	}
	return false
}

// checkTrigger refuses a trigger that could not do its work on the shard of its row, or in the same way on every copy of that.
func checkTrigger(b *draft.Builder, d *schema.Database) error {
	p := readBody(b, d)
	t := d.Table(p.table)
	switch {
	case t.Whole() || t.Definition == nil:
		return checkUnsharded(b, d)
	case t.Split != nil:
		return p.refuse(t.Name() + " is split into several physical tables")
	}
	if err := p.checkOwnRow(t); err != nil {
		return err
	}
	if t.Rule.Global {
		return checkUnsharded(b, d)
	}
	needs, err := p.needs(nil)
	key := strings.ToLower(t.Key.Name)
	if err == nil && !meets(needs, t, t.Key, "new."+key, "old."+key) {
		return p.refuse("it uses rows that may be on another shard than its own: their table must be co-located, and their key must be NEW." +
			t.Key.Name + " or OLD." + t.Key.Name + ", in a column that can hold it")
	}
	return err
}

// checkOwnRow refuses a trigger that changes a column by which the proxy has placed or checked its row, or that would see an id too early.
func (p *body) checkOwnRow(t *schema.Table) error {
	for i := range t.Definition.Columns {
		column := &t.Definition.Columns[i]
		isInIDKey := slices.ContainsFunc(t.IDKeys(), func(key schema.Unique) bool { return key.Partial || schema.IndexOf(key.Columns, column.Name) >= 0 })
		if p.assigned["new."+strings.ToLower(column.Name)] && (t.IsKey(column) || column.AutoIncrement || isInIDKey) {
			return p.refuse("it changes " + column.Name + ", by which the proxy places or checks the row beforehand")
		}
	}
	id := t.Definition.AutoIncrement()
	isBeforeInsert := p.Is(p.events.From, "BEFORE") && p.Mentions(p.events, "INSERT")
	for i := p.body; i < len(p.Tokens) && id != nil && isBeforeInsert; i++ {
		if p.variableAt(i) == "new."+strings.ToLower(id.Name) {
			return p.refuse("it reads NEW." + id.Name + " before the insert, where a server has 0 and the proxy has generated the id already")
		}
	}
	return nil
}

// CheckHolders refuses programs that need more than the shards of a table have, if they are its triggers.
func CheckHolders(f *draft.Dependencies, t *schema.Table, construct string) error {
	switch mayDiffer := f.Tables != nil || f.Varies || f.Variables != nil || f.InsertID; {
	case f.Shards.Len() > 0 && f.Shards != t.Holders:
		return wire.Refuse(construct, "a trigger would need a table that is not on all the shards of "+t.Name(), "do its work in the application's transaction")
	case t.Rule.Global && mayDiffer:
		return wire.Refuse(construct, "a trigger could make the copies of "+t.Name()+" differ", "let it use nothing but its own row")
	}
	return nil
}
