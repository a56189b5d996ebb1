package write

import (
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/enforce"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A keptInsertion is an INSERT into a table whose constraints the proxy keeps. It hopes that no row has a rival or lacks a parent.
// A row that does is given the care of keptrow.go.
//
// Rows whose values are plain are entered and checked before they are sent. Others are read back, since only a server knows what it stores.
type keptInsertion struct {
	*insertion
	enforcer *enforce.Enforcer
	checked  schema.Parts
	look     *probe // for the ids of the rows that are being written, if the client gives them
	isWary   bool   // the last row had a rival, or lacked a parent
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
		}
		if err := inStretches(in.Job, in.Batch.Rows, longest, k.write); err != nil {
			return err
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
	if !k.isWary {
		err = k.hopefully(from, rows)
		if !isTrouble(err) {
			return true, err
		}
	}
	k.Batch.Return(start)
	if len(rows) > 1 {
		return false, err
	}
	r := keptRow{keptInsertion: k, start: start, number: to, row: rows[0]}
	k.isWary, err = r.write()
	return !k.isWary, err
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

// hopefully sends the rows that have been divided, from one on.
func (k *keptInsertion) hopefully(from int, rows []*enforce.Row) error {
	areKnown := !slices.ContainsFunc(rows, func(row *enforce.Row) bool { return !row.Parts.Includes(k.checked) })
	if !areKnown && len(rows) > 1 && (k.Table.Whole() || k.enforcer.IsTangled(k.Table, true)) { // a later row must not pass for a parent
		return errTrouble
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
	if areKnown && !k.OutlivesDuplicates() && len(k.Batch.Parts) == 1 { // a server undoes its own part
		return work()
	}
	return k.undoing(work)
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
	case areNew:
		return admission.Stored()
	case k.Kept.MayMeetOwn:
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
	stored, err := k.readBack(rows)
	if err != nil {
		return err
	}
	return k.enforcer.Changed(k.Table, enforce.Inserted(stored...))
}

// readBack returns the rows that have just been stored, with any others that their known values cannot tell from them.
func (k *keptInsertion) readBack(rows []*enforce.Row) ([]*enforce.Row, error) {
	s := enforce.Search{Table: k.Table, Parts: k.Table.WatchedParts(), Use: xa.Lock}
	isAsked := map[enforce.Query]bool{}
	for _, row := range rows {
		if q := k.withServerID(row).Query(k.Table); !isAsked[q] {
			s.Queries, isAsked[q] = append(s.Queries, q), true
		}
	}
	found, err := k.enforcer.Find(s)
	if err == nil && slices.ContainsFunc(found, func(rows []*enforce.Row) bool { return rows == nil }) {
		err = enforce.RefuseUnidentified(k.Table)
	}
	return slices.Concat(found...), err
}

// withServerID gives the one row that has been sent to a whole table the id that its server has reported.
func (k *keptInsertion) withServerID(row *enforce.Row) *enforce.Row {
	id := schema.Parts{{Column: k.Table.Definition.AutoIncrement()}}
	if !k.Table.Whole() || id[0].Column == nil || row.Get(id) != nil || k.replies[0].InsertID == 0 {
		return row
	}
	return row.With(id, []wire.Value{{Data: []byte(schema.Constant{Kind: schema.Integer, Magnitude: k.replies[0].InsertID}.SQL())}})
}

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
	if everywhere {
		k.look.claims[0].Site = nowhere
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
