package write

import (
	"cmp"
	"slices"
	"strconv"

	"shardgate/internal/enforce"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// This file finds the rows that a keptInsertion has stored, where only a server can tell their values or their ids.

// canReadBack reports whether some rows can be sent together, and be judged afterwards.
func (k *keptInsertion) canReadBack(rows []*enforce.Row) bool {
	if k.enforcer.IsTangled(k.Table, true) { // a later row must not pass for a parent
		return false
	}
	return !slices.ContainsFunc(rows, k.awaitsID) || k.allAwaitIDs(rows) && !k.OutlivesDuplicates()
}

// checkStored judges some rows that have been sent by what is stored.
func (k *keptInsertion) checkStored(rows []*enforce.Row) error {
	stored, err := k.readBack(rows)
	switch {
	case err != nil:
		return err
	case stored == nil && k.mayCountOldAsNew():
		return errTrouble
	case stored == nil:
		return enforce.RefuseUnidentified(k.Table)
	}
	return k.enforcer.Changed(k.Table, enforce.Inserted(stored...))
}

// readBack returns the rows that have just been stored, with any others that their known values cannot tell from them.
// It returns none if one is missing.
func (k *keptInsertion) readBack(rows []*enforce.Row) ([]*enforce.Row, error) {
	s := enforce.Search{Table: k.Table, Parts: k.Table.WatchedParts(), Use: xa.Lock}
	isAsked := map[enforce.Query]bool{}
	for i, row := range rows {
		id := k.generatedID(i)
		if len(rows) == 1 {
			id = cmp.Or(id, k.replies[0].InsertID)
		}
		if k.awaitsID(row) && id != 0 {
			row = row.With(k.idParts(), []wire.Value{{Data: strconv.AppendUint(nil, id, 10)}})
		}
		if q := row.Query(k.Table); !isAsked[q] {
			s.Queries, isAsked[q] = append(s.Queries, q), true
		}
	}
	found, err := k.enforcer.Find(s)
	if err != nil || slices.Contains(firstRows(found), nil) {
		return nil, err
	}
	return slices.Concat(found...), nil
}

func (k *keptInsertion) idParts() schema.Parts {
	return schema.Parts{{Column: k.Table.Definition.AutoIncrement()}}
}

// awaitsID reports whether a row is for a whole table, whose server is to generate its id.
func (k *keptInsertion) awaitsID(row *enforce.Row) bool {
	id := k.idParts()
	return k.Table.Whole() && id[0].Column != nil && row.Get(id) == nil
}

func (k *keptInsertion) allAwaitIDs(rows []*enforce.Row) bool {
	return !slices.ContainsFunc(rows, func(row *enforce.Row) bool { return !k.awaitsID(row) })
}

// generatedID returns that of one of such rows that have just been sent, or 0 if the server has not told.
func (k *keptInsertion) generatedID(row int) uint64 {
	first := k.replies[0].storedID
	if first == 0 {
		return 0
	}
	return first + uint64(row)*k.Session.Settings.IDStep
}

// noteGap notes whether others have got ids between two stretches of a plain INSERT. Drivers compute its ids from the first.
func (k *keptInsertion) noteGap(rows []*enforce.Row) {
	expected := k.nextID
	if k.nextID = 0; k.allAwaitIDs(rows) && !k.OutlivesDuplicates() {
		k.nextID, k.hasGap = k.generatedID(len(rows)), k.hasGap || expected != 0 && k.generatedID(0) != expected
	}
}
