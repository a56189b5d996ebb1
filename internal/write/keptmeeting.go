package write

import (
	"slices"

	"shardgate/internal/enforce"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/xa"
)

// A meeting is some rows of an INSERT IGNORE or an upsert that go to their rivals together, as when an import is run again.
// It is in trouble unless each row has at most one rival, of its own, and that keeps all its keys.
type meeting struct {
	*keptInsertion
	start plan.Bookmark
	from  int
	rows  []*enforce.Row

	expected []*enforce.Row // for each row, its rival or itself
	added    []*enforce.Row // those without a rival
}

func (k *keptInsertion) meetTogether(start plan.Bookmark, from int, rows []*enforce.Row) error {
	decisive := k.decisiveParts()
	isUnknown := func(row *enforce.Row) bool { return !row.Parts.Includes(decisive) || k.awaitsID(row) }
	if k.Ignore == k.Upsert || k.Returning || !k.mayTakeDetours() {
		return errTrouble
	}
	if slices.ContainsFunc(rows, isUnknown) || enforce.HaveValueInCommon(k.Table, rows) {
		return errTrouble
	}
	m := meeting{keptInsertion: k, start: start, from: from, rows: rows}
	err := k.undoing(m.run)
	if err != nil {
		k.Batch.Return(start)
	}
	return err
}

func (m *meeting) run() error {
	if err := m.lookForIDs(m.from, m.from+len(m.rows), true); err != nil {
		return err
	}
	admission, err := m.enforcer.Admit(m.Table, m.rows...)
	if err == nil {
		err = m.pair(admission)
	}
	if err == nil {
		err = m.send()
	}
	if err == nil {
		err = m.verify()
	}
	if err != nil {
		return err
	}
	return admission.Stored(m.added...)
}

// pair locks the rows' rivals and parents.
func (m *meeting) pair(admission *enforce.Admission) error {
	all, err := admission.Rivals(m.useOfRivals())
	if err != nil {
		return err
	}
	for i, rivals := range all {
		if rivals == nil {
			m.expected, m.added = append(m.expected, m.rows[i]), append(m.added, m.rows[i])
			continue
		}
		first := rivals[0].Row
		isAnother := func(other enforce.Rival) bool { return !other.Equals(first) }
		if slices.ContainsFunc(rivals, isAnother) || m.siteAfterUpdate(first.Site, m.rows[i].Site) != first.Site {
			return errTrouble
		}
		m.expected = append(m.expected, first)
	}
	if orphan, err := admission.Orphan(); err != nil {
		return err
	} else if orphan != nil || enforce.HaveValueInCommon(m.Table, m.expected) {
		return errTrouble
	}
	return admission.KeepOnly(m.added...)
}

func (m *meeting) send() error {
	to, detours := m.from+len(m.rows), map[int]schema.Site{}
	for i, row := range m.expected {
		detours[m.from+i+1] = row.Site
	}
	if m.look != nil {
		claims, known := slices.Clone(m.Batch.Claims[m.from:to]), m.look.known
		for i, row := range m.expected {
			claims[i].Site = row.Site
		}
		m.look = m.probe(claims)
		if m.look.known = known; m.look.isAtOdds() {
			return errTrouble
		}
	}
	m.Batch.Return(m.start)
	if err := m.Batch.DivideUpTo(to, detours); err != nil {
		return err
	}
	_, err := m.sendParts()
	return err
}

// verify checks that the rivals have kept their keys, and that the other rows have been stored.
func (m *meeting) verify() error {
	s := enforce.Search{Table: m.Table, Parts: m.Table.WatchedParts(), Use: m.useOfRivals()}
	for _, row := range m.expected {
		s.Queries = append(s.Queries, row.Query(m.Table))
	}
	found, err := m.enforcer.Find(s)
	for i := 0; err == nil && i < len(found); i++ {
		if len(found[i]) != 1 || !m.expected[i].Equals(found[i][0]) {
			return errTrouble
		}
	}
	return err
}

// decisiveParts returns those that must be known of a row to find its rivals and its parents.
func (k *keptInsertion) decisiveParts() schema.Parts {
	needed := k.checked
	for _, key := range k.Table.Definition.Uniques {
		if parts := k.Table.Definition.PartsOfKey(key); !parts.IsMultiValued() {
			needed = needed.With(parts)
		}
	}
	if id := k.Table.Definition.AutoIncrement(); k.Table.Whole() && id != nil { // which the server is to generate, if it is not known
		needed = slices.DeleteFunc(slices.Clone(needed), func(p schema.Part) bool { return p.Column == id && !slices.Contains(k.checked, p) })
	}
	return needed
}

func (k *keptInsertion) useOfRivals() xa.Use {
	if k.Replace || k.Upsert {
		return xa.Lock
	}
	return xa.Share
}

// mayTakeDetours is false if triggers would run at a rival's site, or foreign keys would fail there.
func (k *keptInsertion) mayTakeDetours() bool {
	return !k.Triggered && (k.Kept.ChecksOff || k.Table.References == nil)
}
