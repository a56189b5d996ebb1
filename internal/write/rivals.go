package write

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A row of an INSERT that has a rival takes a detour: it is sent to the rival's site, whose server then fails, warns or
// updates just as one server would. REPLACE deletes the rival instead, and an upsert that gives it a new key moves it first.

// withClaims runs an INSERT that gives ids.
func (in *insertion) withClaims(streak job.Streak) error {
	in.FixClock()
	if in.holdsTable() {
		return in.underLock(streak)
	}
	if p := in.probe(in.Batch.Claims); !p.isAtOdds() && !in.dependsOnOrder() {
		p.hasty = in.mayBeHasty()
		switch {
		case in.raisesMeanwhile:
			return in.whileRaising(p)
		case in.givesUnused && p.hasty && len(p.claims) < manyIDs:
			return in.toShards(in.secondLook(p))
		}
		found, err := p.run()
		if err != nil {
			return err
		}
		if len(found) == 0 {
			return in.toShards(in.secondLook(p))
		}
	}
	return in.Shards.Together(in.amongRivals)
}

// secondLook returns the duty that looks again, after the write of rows for which no rival has been found.
func (in *insertion) secondLook(p *probe) duty {
	looksItself, canStartAgain := p.hasty && in.mayLockGaps(p.claims), in.Session.CommitsByItself()
	return duty{mayUndo: true, maintain: func(conns []*backend.Conn) error {
		if !looksItself {
			return in.confirm(p)
		}
		err := in.raiseAgain()
		if err == nil {
			err = p.awaitPending()
		}
		if err == nil {
			err = p.lookAmongOwn(conns, in.Batch.Parts)
		}
		if errors.Is(err, errTransactionEnded) && canStartAgain {
			return errRace
		} else if err != nil {
			return err
		}
		return p.recheck()
	}}
}

func (in *insertion) probe(claims []plan.Claim) *probe {
	return newProbe(in.Job, in.Table, in.Cluster(), claims)
}

// isAtOdds reports whether the statement itself gives one id to rows of different sites.
func (p *probe) isAtOdds() bool {
	for i := 1; i < len(p.claims); i++ {
		if a, b := p.claims[i-1], p.claims[i]; a.ID == b.ID && a.Site != b.Site {
			return true
		}
	}
	return false
}

// confirm follows the write.
func (in *insertion) confirm(p *probe) error {
	if err := in.raiseAgain(); err != nil {
		return err
	}
	return p.recheck()
}

// raiseAgain precedes the last look, since the counter may have gone back since it was raised.
func (in *insertion) raiseAgain() error {
	if in.AffectedRows == 0 && !in.Returning {
		return nil
	}
	return raise(in.Job, in.Cluster(), in.Table, in.Batch.HighestID)
}

// amongRivals sends the rows in stretches, in none of which two are each other's rivals.
func (in *insertion) amongRivals() error {
	longest := in.Batch.Rows
	if in.dependsOnOrder() {
		longest = 1
	}
	in.Batch.Restart()
	for done, claims := 0, in.Batch.Claims; done < len(claims); {
		rest := claims[done:min(done+longest, len(claims))]
		s := stretch{insertion: in, before: done, claims: rest[:agreeing(rest)]}
		if err := cmp.Or(in.Tx.CheckTime(), s.run()); err != nil {
			return err
		}
		done += len(s.claims)
	}
	return in.conclude()
}

// agreeing returns how many of the first claims give no id to two sites.
func agreeing(claims []plan.Claim) int {
	sites := map[schema.ID]schema.Site{}
	for i, claim := range claims {
		if site, seen := sites[claim.ID]; seen && site != claim.Site {
			return i
		}
		sites[claim.ID] = claim.Site
	}
	return len(claims)
}

// A stretch is some rows of an INSERT, with their rivals.
type stretch struct {
	*insertion
	before int // the number of rows before it
	claims []plan.Claim
	probe  *probe

	rivals  map[int][]schema.Site // by index in claims
	detours map[int]schema.Site   // by the row's number
	guests  suspects              // the ids that have been sent to a site where they must not stay
}

func (s *stretch) run() (err error) {
	s.probe, s.detours, s.guests = s.insertion.probe(s.claims), map[int]schema.Site{}, suspects{}
	if s.probe.known, err = s.probe.run(); err != nil {
		return err
	}
	if err := s.lockRivals(); err != nil {
		return err
	}
	if s.Triggered && len(s.rivals) > 0 {
		return s.errNoDetour()
	}
	if s.Replace {
		err = s.deleteRivals()
	} else {
		err = s.meetRivals()
	}
	if err != nil {
		return err
	}
	if err := s.sendUpTo(len(s.claims)); err != nil {
		return err
	}
	return s.verify()
}

// errNoDetour fails a row that has a rival, and whose triggers must not run at the rival's site.
func (s *stretch) errNoDetour() error {
	if s.OutlivesDuplicates() {
		return errTriggeredDetour(s.Table)
	}
	first := s.claims[slices.Min(slices.Collect(maps.Keys(s.rivals)))]
	return s.probe.duplicateOf(s.Table.IDKeys()[0], string(s.probe.column.AppendID(nil, first.ID)))
}

func errTriggeredDetour(t *schema.Table) error {
	return wire.Refuse("a row whose id or unique key a row of "+t.Name()+" on another shard has", "its triggers would run on the wrong shard",
		"update or delete that row in a statement of its own")
}

func (s *stretch) lockRivals() error {
	lock, holders := shareLock, map[schema.ID][]schema.Site{}
	if s.Replace || s.Upsert {
		lock = exclusiveLock
	}
	err := s.probe.lock(s.probe.known, lock, nil, func(site schema.Site, id schema.ID, _ []wire.Value) {
		holders[id] = slices.Compact(append(holders[id], site))
	})
	s.rivals = map[int][]schema.Site{}
	for i, claim := range s.claims {
		if err == nil && claim.Rivals != nil {
			err = s.compareAll(holders[claim.ID], i, lock)
		} else if holders[claim.ID] != nil {
			s.rivals[i] = holders[claim.ID]
		}
	}
	return err
}

// compareAll notes each of some sites as a rival's, if a row there has more in common with claim i than the id.
func (s *stretch) compareAll(sites []schema.Site, i int, lock string) error {
	matches := make([]bool, len(sites))
	err := s.probe.atLockedSites(sites, useFor(lock), func(conn *backend.Conn, site schema.Site) error {
		result, err := conn.Fetch(selectRows(s.Table, "1", site, s.rivalsOf(i), "LIMIT 1 "+lock))
		matches[slices.Index(sites, site)] = len(result.Rows) > 0
		return err
	})
	for k, site := range sites {
		if matches[k] {
			s.rivals[i] = append(s.rivals[i], site)
		}
	}
	if err == nil && s.rivals[i] != nil && s.claims[i].Vague {
		return refuseVague(s.Table)
	}
	return err
}

// rivalsOf returns the match for the rivals of some claims.
func (s *stretch) rivalsOf(indexes ...int) (m match) {
	q := &m.condition
	for _, i := range indexes {
		claim := s.claims[i]
		m.ids = append(m.ids, claim.ID)
		if claim.Rivals != nil {
			q.SQL, q.Params = append(append(q.SQL, " OR "...), claim.Rivals.SQL...), append(q.Params, claim.Rivals.Params...)
		}
	}
	q.SQL = bytes.TrimPrefix(q.SQL, []byte(" OR "))
	return m
}

func (s *stretch) deleteRivals() error {
	bySite := map[schema.Site][]int{}
	for i, sites := range s.rivals {
		for _, site := range sites {
			bySite[site] = append(bySite[site], i)
		}
	}
	size := idsPerQuery
	if s.claims[0].Rivals != nil { // a server tries every condition on every id
		size = conditionsPerQuery
	}
	var deleted atomic.Uint64
	err := s.probe.atLockedSites(slices.SortedFunc(maps.Keys(bySite), schema.Site.Compare), xa.Write, func(conn *backend.Conn, site schema.Site) error {
		for indexes := range slices.Chunk(bySite[site], size) {
			if _, err := conn.Fetch(deleteRows(s.Table, site, s.rivalsOf(indexes...))); err != nil {
				return err
			}
			deleted.Add(conn.End.AffectedRows)
		}
		return nil
	})
	s.AffectedRows, s.duplicates = s.AffectedRows+deleted.Load(), s.duplicates+deleted.Load()
	return err
}

// meetRivals brings each row and its rival to one site.
func (s *stretch) meetRivals() error {
	if err := s.preferOwnSites(); err != nil {
		return err
	}
	for _, i := range slices.Sorted(maps.Keys(s.rivals)) {
		claim, rival := s.claims[i], s.rivals[i][0]
		switch site := s.siteAfterUpdate(rival, claim.Site); site {
		case rival:
			s.detours[s.before+i+1] = rival
			s.guests[rival] = append(s.guests[rival], claim.ID)
			if s.MissesParents || !s.OutlivesDuplicates() { // or a later row's error could come first
				if err := s.sendAlone(i); err != nil {
					return err
				}
			}
		default:
			if err := s.sendUpTo(i); err != nil { // those before it find the rival where it is
				return err
			}
			if err := s.fetch(rival, s.rivalsOf(i), site, claim.Site); err != nil {
				return err
			}
			s.guests[site] = append(s.guests[site], claim.ID)
		}
	}
	return nil
}

// preferOwnSites leaves an upsert with the row of its own site, where an id was stored twice behind the proxy's back.
func (s *stretch) preferOwnSites() error {
	var claims []plan.Claim
	for i := range s.rivals {
		if s.Upsert && s.claims[i].Rivals == nil {
			claims = append(claims, plan.Claim{ID: s.claims[i].ID, Site: nowhere})
		}
	}
	if claims == nil {
		return nil
	}
	all, err := s.insertion.probe(claims).run()
	if err != nil {
		return err
	}
	own := suspects{}
	for i := range s.rivals {
		if claim := s.claims[i]; all.has(claim.Site, claim.ID) {
			own[claim.Site] = append(own[claim.Site], claim.ID)
		}
	}
	stored := map[schema.ID]bool{}
	err = s.probe.lock(own, exclusiveLock, nil, func(_ schema.Site, id schema.ID, _ []wire.Value) { stored[id] = true })
	for i := range s.rivals {
		if stored[s.claims[i].ID] {
			s.rivals[i] = []schema.Site{s.claims[i].Site}
		}
	}
	return err
}

// siteAfterUpdate returns where a row belongs once an upsert has updated it from a row of another site.
func (in *insertion) siteAfterUpdate(old, given schema.Site) schema.Site {
	for _, level := range in.Rekeyed {
		if level.IsSplit {
			old.Part = given.Part
		} else {
			old.Shard = given.Shard
		}
	}
	return old
}

// fetch moves a rival, as it is, to where an upsert is about to place it. That must be the site of the row whose key it gets.
func (in *insertion) fetch(from schema.Site, rival match, to, given schema.Site) error {
	switch {
	case to != given:
		return wire.Refuse("an upsert that moves a row by only one of its shard key and its split key", "it would belong with neither row", "use an UPDATE")
	case in.Table.Moving: // where it would pass for a stray
		return wire.Refuse("an upsert that moves a row of "+in.Table.Name()+" now", "that table is being resharded", "use an UPDATE")
	case in.Immobile != nil:
		return in.Immobile
	}
	c := carrier{in.Job, in.Plan.Database}
	rows, _, err := c.take(in.Table, from, rival)
	if err != nil {
		return err
	}
	return c.put(in.Table, to, rows) // its parents are not there, but the upsert checks those of its new key
}

// sendUpTo sends those of the stretch's first n rows that have yet to be sent.
func (s *stretch) sendUpTo(n int) error {
	if err := s.Batch.DivideUpTo(s.before+n, s.detours); err != nil || len(s.Batch.Parts) == 0 {
		return err
	}
	m := s.mutation()
	m.isPiece = true
	return s.insertion.run(m)
}

// sendAlone sends a row that takes a detour by itself, and without the check of foreign keys that would fail there.
func (s *stretch) sendAlone(i int) error {
	if err := s.sendUpTo(i); err != nil {
		return err
	}
	if s.MissesParents {
		defer s.Session.Override(noForeignKeyChecks)()
	}
	return s.sendUpTo(i + 1)
}

// verify follows the write.
func (s *stretch) verify() error {
	if err := s.checkGuests(); err != nil {
		return err
	}
	var stored []plan.Claim
	for i, claim := range s.claims {
		if _, isDetour := s.detours[s.before+i+1]; !isDetour {
			stored = append(stored, claim)
		}
	}
	p := s.insertion.probe(stored)
	p.known = s.probe.known
	if err := s.confirm(p); err != nil {
		return err
	}
	duplicate, err := p.findDuplicate()
	if duplicate != nil {
		return &job.Race{Final: duplicate}
	}
	return err
}

// checkGuests refuses a statement that has left a row at a site that is not its own, as the row has collided in another key first.
func (s *stretch) checkGuests() error {
	return s.probe.atLockedSites(s.guests.sites(), xa.Share, func(conn *backend.Conn, site schema.Site) error {
		for ids := range slices.Chunk(s.guests[site], idsPerQuery) {
			result, err := conn.Fetch(ofStrays("SELECT 1", s.Table, site, match{ids: ids}, "LIMIT 1 "+shareLock))
			if len(result.Rows) > 0 {
				return wire.Refuse("rows that collide in several unique keys, on different shards", "the proxy cannot apply them as one server would",
					"insert the rows one by one")
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}
