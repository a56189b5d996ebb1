package write

import (
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/enforce"
	"shardgate/internal/schema"
	"shardgate/xa"
)

// A keptInsertion is an INSERT into a table whose constraints the proxy keeps. It hopes that no row has a rival or lacks a parent.
// Rows that do are given the care of keptmeeting.go, or else that of keptrow.go.
//
// Rows whose values are plain are entered and checked before they are sent. Others are read back, since only a server knows what it stores.
type keptInsertion struct {
	*insertion
	enforcer *enforce.Enforcer
	checked  schema.Parts
	look     *probe // for the ids of the rows that are being written, if the client gives them
	wasHard  bool   // the last row had a rival, or lacked a parent
	nextID   uint64 // that a whole table's server must generate next, if the statement's ids are to be consecutive
	hasGap   bool   // they are not
}

func (in *insertion) kept() error {
	return keep(in.Job, in.Plan.Database, in.Kept.Duties, func(e *enforce.Enforcer) error {
		k := &keptInsertion{insertion: in, enforcer: e, checked: in.Table.CheckedParts(e.References)}
		if err := k.prepare(); err != nil {
			return err
		}
		longest := longestStretch
		if in.Plan.Effects != nil {
			longest = 1
		} else if in.Table.Whole() { // whose server makes the ids of one statement consecutive
			longest = in.Batch.Rows
		}
		if err := inStretches(in.Job, in.Batch.Rows, longest, k.write); err != nil {
			return err
		} else if k.hasGap {
			return errRace
		}
		for _, d := range in.late.duties(in.Job) {
			if err := d.maintain(nil); err != nil {
				return err
			}
		}
		return in.conclude()
	})
}

func (k *keptInsertion) prepare() error {
	if err := k.survey(); err != nil {
		return err
	}
	if l := k.Table.Lineage; l != nil {
		roots, err := k.enforcer.RootsOf(l, k.Batch.ParentKeys)
		if err != nil {
			return err
		}
		for _, root := range roots {
			k.Batch.Roots = append(k.Batch.Roots, schema.Part{Column: l.Root}.Constant(root))
		}
	}
	if err := k.divide(); err != nil {
		return err
	}
	k.Batch.Restart()
	if k.Table.Rule.Global {
		return lockGlobalFirst(k.Job, k.Plan.Database, k.Table)
	}
	return nil
}

func (k *keptInsertion) write(from, to int) (wasEasy bool, err error) {
	start := k.Batch.Bookmark()
	if err := k.Batch.DivideUpTo(to, nil); err != nil {
		return false, err
	}
	rows := k.knownRows()
	if !k.wasHard {
		err = k.sendAsNew(from, rows)
		if !isTrouble(err) {
			return true, err
		}
	}
	k.Batch.Return(start)
	if len(rows) > 1 {
		return true, k.meetTogether(start, from, rows)
	}
	r := keptRow{keptInsertion: k, start: start, number: to, row: rows[0]}
	k.wasHard, err = r.write()
	return !k.wasHard, err
}

func (k *keptInsertion) knownRows() []*enforce.Row {
	rows := make([]*enforce.Row, len(k.Batch.Known))
	for i := range rows {
		rows[i] = (*enforce.Row)(&k.Batch.Known[i])
	}
	return rows
}

// undoing is attempt for work that sends rows.
func (k *keptInsertion) undoing(work func() error) error {
	before := k.progress
	before.returned.Rows = nil
	if k.Returning {
		before.returned.Rows = slices.Clone(k.returned.Rows)
	}
	err := attempt(k.Job, work)
	if err != nil {
		k.progress = before
	}
	return err
}

// sendAsNew sends the rows that have been divided, from one on, and is in trouble unless they are all new.
func (k *keptInsertion) sendAsNew(from int, rows []*enforce.Row) error {
	areKnown := !slices.ContainsFunc(rows, func(row *enforce.Row) bool { return !row.Parts.Includes(k.checked) })
	if !areKnown && len(rows) > 1 && !k.canReadBack(rows) {
		return errTrouble
	}
	if err := k.lookForTwins(rows); err != nil {
		return err
	}
	if err := k.lookForIDs(from, from+len(rows), false); err != nil {
		return err
	}
	if k.look != nil && (k.look.isAtOdds() || len(k.look.known) > 0) {
		return errTrouble
	}
	work := func() error { return k.sendAndCheck(rows) }
	if areKnown {
		work = func() error { return k.checkAndSend(rows) }
	}
	var err error
	if areKnown && !k.OutlivesDuplicates() && len(k.Batch.Parts) == 1 { // a server undoes its own part
		err = work()
	} else {
		err = k.undoing(work)
	}
	if err == nil {
		k.noteGap(rows)
	}
	return err
}

// lookForTwins precedes a REPLACE of parents. A shard that lacks their children would count a row that it has already as a new one.
func (k *keptInsertion) lookForTwins(rows []*enforce.Row) error {
	if !k.Replace || !k.enforcer.References || k.Table.Referrers == nil {
		return nil
	}
	s := enforce.Search{Table: k.Table, Use: xa.Lock, First: true, SparesGaps: true}
	for _, row := range rows {
		if !k.awaitsID(row) {
			s.Queries = append(s.Queries, row.Query(k.Table))
		}
	}
	found, err := k.enforcer.Find(s)
	if err == nil && len(slices.Concat(found...)) > 0 {
		return errTrouble
	}
	return err
}

func (k *keptInsertion) checkAndSend(rows []*enforce.Row) error {
	admission, err := k.enforcer.Admit(k.Table, rows...)
	if err == nil {
		err = admission.Check()
	}
	if err != nil {
		return err
	}
	areNew, err := k.sendParts()
	switch {
	case err != nil:
		return err
	case areNew && k.mayCountOldAsNew() && k.Table.Heirs != nil:
		return k.checkStored(rows)
	case areNew:
		return admission.Stored(rows...)
	case k.Kept.ShardSettlesRivals:
		return nil
	}
	return errTrouble
}

func (k *keptInsertion) sendAndCheck(rows []*enforce.Row) error {
	areNew, err := k.sendParts()
	if err != nil {
		return err
	} else if !areNew {
		return errTrouble
	}
	return k.checkStored(rows)
}

// mayCountOldAsNew reports whether a row that an upsert leaves as it is counts as one that it inserts.
func (k *keptInsertion) mayCountOldAsNew() bool { return k.Upsert && k.Session.FoundRows }

// sendParts sends the rows that have been divided, and reports whether each has been stored as a new one.
func (k *keptInsertion) sendParts() (areNew bool, err error) {
	affected, duplicates := k.AffectedRows, k.duplicates
	if err := k.sendUnconfirmed(); err != nil {
		return false, err
	}
	areNew = k.AffectedRows == affected+uint64(len(k.Batch.Known)) && k.duplicates == duplicates
	if k.Returning { // for which a server counts nothing
		areNew = !k.OutlivesDuplicates()
	}
	return areNew, k.confirmIDs()
}

func (k *keptInsertion) sendUnconfirmed() error {
	m := k.mutation()
	m.isPiece = true
	if k.Table.Rule.Global {
		m.global, m.sites, m.parts = []string{strings.ToLower(k.Table.Name())}, everyShard(m.database), everyCopy{k.insertion}
	}
	return k.run(m)
}

// everyCopy sends the one part of a global table to every shard.
type everyCopy struct{ *insertion }

func (c everyCopy) send(conn *backend.Conn, shard int) error {
	if shard == schema.Home {
		return c.insertion.send(conn, 0)
	}
	conn.HasInsertID = true
	_, err := conn.Fetch(c.Batch.Parts[0].Query)
	return err
}

func (c everyCopy) take(conn *backend.Conn, shard int) error {
	if shard == schema.Home {
		return c.insertion.take(conn, 0)
	}
	return nil
}

// lookForIDs is the first of the two looks that keep some rows' ids unique without an index; see claims.go.
// A row that may take a detour needs it at its own site too.
func (k *keptInsertion) lookForIDs(from, to int, everywhere bool) (err error) {
	if k.Batch.Claims == nil {
		return nil
	}
	k.look = k.probe(slices.Clone(k.Batch.Claims[from:to]))
	for i := 0; everywhere && i < len(k.look.claims); i++ {
		k.look.claims[i].Site = nowhere
	}
	k.look.known, err = k.look.run()
	return err
}

// confirmIDs is the second.
func (k *keptInsertion) confirmIDs() error {
	if k.look != nil {
		return k.confirm(k.look)
	}
	if k.IDKeys != nil && k.ids.Contested() {
		if contested, _ := k.contested(k.generatedClaims()); contested != nil {
			return errRace
		}
	}
	return nil
}
