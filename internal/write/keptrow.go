package write

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"shardgate/internal/enforce"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A keptRow is one row of a keptInsertion that may have rivals, or lack a parent. Those are found and locked first, at any site.
// It then takes a detour to its first rival, whose server fails, warns or updates just as one server would. REPLACE deletes the rivals instead.
type keptRow struct {
	*keptInsertion
	start    plan.Bookmark
	number   int
	row      *enforce.Row
	isUpdate bool // it has met a rival, which it is to update
	isSure   bool // its values are all known, and so will be the same when it is sent
}

var errTried = errors.New("the trial is over")

// write reports whether the row has needed its care.
func (r *keptRow) write() (wasHard bool, err error) {
	if err := r.lookForIDs(r.number-1, r.number, true); err != nil {
		return false, err
	}
	warnings, err := r.withWarnings(func() (err error) {
		wasHard, err = r.resolve()
		return err
	})
	if r.Ignore && enforce.IsIgnorable(err) {
		return true, r.skip(err, warnings)
	}
	return wasHard, err
}

func (r *keptRow) resolve() (wasHard bool, err error) {
	if isStored, err := r.learn(); err != nil {
		return false, err
	} else if !isStored {
		return true, r.sendInVain()
	}
	return r.meetRivals()
}

// sendInVain sends a row that its server has just ignored, for the error or the warning.
func (r *keptRow) sendInVain() error {
	affected := r.AffectedRows
	if err := r.sendTo(r.row.Site); err != nil || r.AffectedRows == affected {
		return err
	}
	return errRace
}

func (r *keptRow) meetRivals() (wasHard bool, err error) {
	admission, err := r.enforcer.Admit(r.Table, r.row)
	if err != nil {
		return false, err
	}
	all, err := admission.Rivals(r.useOfRivals())
	if err != nil {
		return false, err
	}
	rivals := all[0]
	orphan, err := admission.Orphan()
	switch {
	case err != nil:
		return false, err
	case orphan != nil && (len(rivals) == 0 || orphan.Rank < rivals[0].Rank):
		return true, r.reject(orphan)
	case len(rivals) == 0:
		return false, r.store(admission)
	case r.Replace:
		return true, r.replace(admission, rivals, orphan)
	}
	switch err := admission.KeepOnly(); {
	case err != nil:
		return false, err
	case r.Upsert:
		return true, r.update(rivals)
	case rivals[0].Site != r.row.Site && !r.mayTakeDetours():
		duplicate, err := r.enforcer.Duplicate(r.Table, rivals[0])
		if err != nil {
			return false, err
		}
		return true, r.reject(duplicate)
	}
	return true, r.sendTo(rivals[0].Site)
}

// learn has a server tell the values that the proxy cannot, by storing the row for a moment. It reports false if that has ignored the row.
func (r *keptRow) learn() (isStored bool, err error) {
	if r.isSure = r.row.Parts.Includes(r.decisiveParts()); r.isSure {
		return true, nil
	}
	verb, firesDeletes := "REPLACE", !r.Replace && r.Plan.Database.HasTriggerOn(r.Table, "DELETE")
	if firesDeletes {
		verb = "INSERT IGNORE"
	}
	stored, err := r.tryOut(verb)
	if r.Ignore && slices.Contains(skippedErrors, wire.Code(err)) {
		stored, err = r.tryOut("INSERT IGNORE")
	}
	switch {
	case err == nil && stored == nil && firesDeletes && r.Upsert:
		return false, wire.Refuse("this upsert into "+r.Table.Name()+", which has a DELETE trigger",
			"only a server can tell the row's unique values, and would fire that for it", "give those values as plain ones")
	case err != nil:
		return false, err
	case len(stored) > 1:
		return false, enforce.RefuseUnidentified(r.Table)
	case stored != nil:
		r.row = stored[0]
	}
	return stored != nil, nil
}

func (r *keptRow) tryOut(verb string) (stored []*enforce.Row, err error) {
	r.Batch.Return(r.start)
	if err := r.Batch.DivideTrial(verb); err != nil {
		return nil, err
	}
	err = r.undoing(func() (err error) {
		r.Session.Override(r.trialSettings()) // which is undone with the rest
		if err = r.sendUnconfirmed(); err == nil && r.replies[0].AffectedRows > 0 {
			if stored, err = r.readBack([]*enforce.Row{r.row}); stored == nil {
				err = cmp.Or(err, enforce.RefuseUnidentified(r.Table))
			}
		}
		return cmp.Or(err, errTried)
	})
	if errors.Is(err, errTried) {
		return stored, nil
	}
	return nil, err
}

// trialSettings let a REPLACE convert values as IGNORE would.
func (r *keptRow) trialSettings() map[string]string {
	settings := maps.Clone(noForeignKeyChecks)
	if r.Ignore {
		settings["sql_mode"] = r.Session.Settings.ModeWithout("STRICT_TRANS_TABLES", "STRICT_ALL_TABLES", "TRADITIONAL")
	}
	return settings
}

func (r *keptRow) sendTo(site schema.Site) error {
	r.Batch.Return(r.start)
	if err := r.Batch.DivideUpTo(r.number, map[int]schema.Site{r.number: site}); err != nil {
		return err
	}
	if r.look != nil {
		r.look.claims[0].Site = site
	}
	_, err := r.sendParts()
	return err
}

// withWarnings is undoing that also returns the warnings of the work.
func (r *keptRow) withWarnings(work func() error) (warnings []session.Condition, err error) {
	err = r.undoing(noting(r.Job, &warnings, work))
	return warnings, err
}

// reject returns a violation, unless a server finds fault with the row's values, which it does first.
func (r *keptRow) reject(violation *enforce.Violation) error {
	warnings, err := r.withWarnings(func() error { return cmp.Or(r.sendTo(r.row.Site), errTried) })
	if !errors.Is(err, errTried) && !enforce.IsViolation(err) || violation.IsPrecededBy(r.Table, err) {
		return err
	}
	for _, c := range warnings {
		if !enforce.IsViolation(&wire.Error{Code: c.Code}) {
			r.Diagnostics.Add(c)
		}
	}
	return violation.Err
}

// skip passes over the row, as IGNORE does.
func (r *keptRow) skip(violation error, warnings []session.Condition) error {
	for _, c := range warnings {
		r.Diagnostics.Add(c)
	}
	warn(r.Job, violation)
	r.duplicates++
	if r.isUpdate && r.Session.FoundRows {
		r.AffectedRows++
	}
	r.Batch.Return(r.start)
	return r.Batch.DivideUpTo(r.number, nil)
}

// store sends a row that has no rival left, but one that its own server replaces.
func (r *keptRow) store(admission *enforce.Admission) error {
	affected := r.AffectedRows
	if err := r.sendTo(r.row.Site); err != nil || r.AffectedRows == affected && !r.Returning {
		return err
	}
	if r.AffectedRows > affected+1 && !r.Kept.ShardSettlesRivals && (r.Upsert || r.Table.Referrers != nil) { // one has come since
		return errRace
	}
	if r.isSure {
		return admission.Stored(r.row)
	}
	stored, err := r.readBack(r.knownRows())
	if stored == nil {
		return cmp.Or(err, enforce.RefuseUnidentified(r.Table))
	}
	return r.enforcer.Changed(r.Table, enforce.Inserted(stored...))
}

func (r *keptRow) replace(admission *enforce.Admission, rivals []enforce.Rival, orphan *enforce.Violation) error {
	for _, rival := range rivals {
		if rival.Site == r.row.Site && r.Table.Referrers == nil { // its server may find that it need not change it
			continue
		}
		isDeleted, err := r.enforcer.Delete(r.Table, rival.Row)
		if err != nil {
			return err
		}
		if isDeleted && !r.Returning {
			r.AffectedRows, r.duplicates = r.AffectedRows+1, r.duplicates+1
		}
		if r.Table.Referrers != nil { // a cascade may have changed its other rivals, or taken its parent
			_, err := r.meetRivals()
			return err
		}
	}
	if orphan != nil {
		return r.reject(orphan)
	}
	return r.store(admission)
}

// update is an upsert's way with its first rival.
func (r *keptRow) update(rivals []enforce.Rival) error {
	old := rivals[0].Row
	r.isUpdate = true
	site := r.siteAfterUpdate(old.Site, r.row.Site)
	if r.Triggered && old.Site != r.row.Site {
		return errTriggeredDetour(r.Table)
	}
	if site != old.Site {
		if err := r.fetch(old.Site, r.matchOf(old), site, r.row.Site); err != nil {
			return err
		}
	}
	if err := r.sendTo(site); err != nil {
		return r.enforcer.Reconsider(r.Table, old, err)
	}
	updated, err := r.findUpdated(rivals, site)
	if err != nil {
		return err
	}
	change := enforce.Change{Old: old, New: updated}
	if r.Ignore && !change.Alters(old.Parts) {
		if err := r.enforcer.CheckSkipped(r.Table, old); err != nil {
			return err
		}
	}
	if site != old.Site && !change.Alters(old.Parts) { // IGNORE has skipped the update
		return r.fetch(site, r.matchOf(old), old.Site, old.Site)
	}
	for _, other := range rivals[1:] { // an id has no index that would show this
		if change.Alters(other.Key) && !(enforce.Change{Old: other.Row, New: updated}).Alters(other.Key) {
			duplicate, err := r.enforcer.Duplicate(r.Table, other)
			if err != nil {
				return err
			}
			return duplicate.Err
		}
	}
	return r.enforcer.Changed(r.Table, []enforce.Change{change})
}

func (r *keptRow) matchOf(row *enforce.Row) match {
	return match{condition: wire.Query{SQL: []byte(row.Query(r.Table).Condition)}}
}

// findUpdated reads the first rival again, by any unique value that it has kept, or has got from the new row.
func (r *keptRow) findUpdated(rivals []enforce.Rival, site schema.Site) (*enforce.Row, error) {
	old := rivals[0].Row
	isOther := func(row *enforce.Row) bool {
		return slices.ContainsFunc(rivals, func(rival enforce.Rival) bool { return rival.Equals(row) && !rival.Equals(old) })
	}
	for _, source := range []*enforce.Row{old, r.row} {
		for _, key := range r.Table.Definition.Uniques {
			parts := r.Table.Definition.PartsOfKey(key)
			cells := source.Get(parts)
			if cells == nil || schema.HasNull(cells) {
				continue
			}
			s := enforce.Search{Table: r.Table, Queries: []enforce.Query{{Site: site, Condition: parts.Equal(cells)}}, Parts: old.Parts, Use: xa.Lock}
			if found, err := r.enforcer.Find(s); err != nil {
				return nil, err
			} else if found[0] != nil && !isOther(found[0][0]) {
				return found[0][0], nil
			}
		}
	}
	return nil, enforce.RefuseUnidentified(r.Table)
}
