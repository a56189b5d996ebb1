package xa

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/wire"
)

const (
	replicaPatience = 50 * time.Millisecond // for replicas to come to one state, before the primaries are used
	retryStillness  = 20 * time.Millisecond // see awaitLevel
)

// ErrAgain is the error of a step that may have met half of a commit. It has left no trace, and its statement must be run again.
var ErrAgain = errors.New("the statement must run again")

// ErrHalf ends a transaction that cannot go on without seeing half of a commit.
var ErrHalf = wire.Errorf(mysql.ER_LOCK_DEADLOCK,
	"The transaction has been rolled back, as it would have seen only a part of another's commit; try restarting transaction")

// An alignment opens snapshots on some shards, again and again if need be, until they show no commit in part.
type alignment struct {
	*Coordinator
	stop  *backend.Stop
	owner viewOwner
	views []*view
	skews []skew // between those, of which none does harm in the end

	patience time.Duration
	isRetry  bool // of a transaction that has got ErrHalf, and must not again

	hush  *hush
	began backend.Moment // to reopen
}

// A viewOwner has the transactions whose snapshots the views are.
type viewOwner interface {
	// canReopen reports whether a view can give up its snapshot, and whether that is free, as nothing has been read from it.
	canReopen(v *view) (can, isFree bool)
	// reopen has the view's next read open a new snapshot.
	reopen(v *view)
	// leaveReplicas moves the views to the primaries, where they have no heads yet, or fails.
	leaveReplicas(views []*view) error
}

// run reads the heads of the views that lack them, and reopens those that are behind.
func (a *alignment) run() error {
	defer func() { a.hush.end() }()
	err := a.open()
	for lastTorn := []skew(nil); err == nil; {
		skews := a.skewsBetween(a.views, a.views)
		err = explain(skews, a.skews)
		a.skews = skews
		torn := doing(skews, anyHalf)
		if err != nil || torn == nil {
			break
		}
		if lastTorn == nil {
			a.Counts.HalvesMet.Add(1)
		}
		err = a.tryAgain(torn, hasLasted(torn, lastTorn))
		lastTorn = torn
	}
	return err
}

// open gives the first try its best chance, and more so if some view gets no second.
func (a *alignment) open() error {
	unread := only(a.views, func(v *view) bool { return v.heads == nil })
	unopened := only(unread, func(v *view) bool { return v.isNew })
	isFinal := slices.ContainsFunc(unopened, a.isFixed)
	switch {
	case isFinal && a.foreignCommits.isRecent():
		if err := readHeads(only(unread, func(v *view) bool { return !v.isNew })); err != nil {
			return err
		}
		unread = unopened
		limit, stillness := hushLimit, time.Duration(0)
		if a.isRetry {
			limit, stillness = commitPatience, retryStillness
		}
		a.hush = a.startHush(a.stop.Context(), shardsOfViews(a.views), len(unopened) > 1, limit)
		a.awaitLevel(unopened, limit/2, stillness)
	case isFinal || len(unopened) > 1 && !slices.ContainsFunc(unopened, (*view).isOnReplica):
		leave := a.barrier.tryOpening(a.stop.Context(), shardsOfViews(a.views))
		defer leave()
	}
	return readHeads(unread)
}

func (a *alignment) isFixed(v *view) bool {
	can, _ := a.owner.canReopen(v)
	return !can
}

// awaitLevel waits for some shards to have the commits that the others have, before snapshots are opened on them.
// A commit that has passed the door shows nowhere until it is decided, so it also waits for them to have had none for a time.
func (a *alignment) awaitLevel(unopened []*view, patience, stillness time.Duration) {
	var last []*marks.Heads
	began := backend.Now()
	for changed := began; backend.Now()-began < patience && a.stop.Err() == nil; pauseAfter(began) {
		asked := backend.Now()
		if peekHeads(a.stop.Context(), unopened) != nil {
			return
		}
		if !slices.EqualFunc(unopened, last, func(v *view, h *marks.Heads) bool { return maps.Equal(v.heads.Lanes, h.Lanes) }) {
			last, changed = last[:0], backend.Now()
			for _, v := range unopened {
				last = append(last, v.heads)
			}
		}
		if max(0, asked-changed) >= stillness && a.skewsBetween(a.views, unopened) == nil {
			return
		}
	}
}

// hasLasted reports whether some commit was torn in the last try too. That may be one that a dead proxy has left.
func hasLasted(torn, last []skew) bool {
	return slices.ContainsFunc(torn, func(s skew) bool {
		return slices.ContainsFunc(last, func(l skew) bool { return l.Lane == s.Lane && l.Behind == s.Behind && l.Had == s.Had })
	})
}

// tryAgain reopens the views that are behind, after it has done what it can to make that succeed.
func (a *alignment) tryAgain(torn []skew, hasLasted bool) error {
	isBehind := func(v *view) bool { return slices.ContainsFunc(torn, func(s skew) bool { return s.behind == v }) }
	behind := only(a.views, isBehind)
	if slices.ContainsFunc(behind, a.isFixed) || a.began != 0 && backend.Now()-a.began > a.patience {
		return ErrHalf
	}
	if err := a.wait(torn, slices.ContainsFunc(behind, (*view).isOnReplica), hasLasted); err != nil {
		return err
	}
	hasFixed := slices.ContainsFunc(a.views, a.isFixed) // which the others could get ahead of
	reopened := only(a.views, func(v *view) bool {
		_, isFree := a.owner.canReopen(v)
		return isBehind(v) || v.heads == nil || isFree && !hasFixed
	})
	for _, v := range reopened {
		a.owner.reopen(v)
	}
	return readHeads(reopened)
}

// wait holds back further commits, or gives time to those that are under way.
func (a *alignment) wait(torn []skew, isForReplicas, hasLasted bool) error {
	isFirst, waited := a.began == 0, backend.Now()-a.began
	isVain := isForReplicas && a.slowReplicas.isRecent()
	switch {
	case !isFirst && isForReplicas && (isVain || waited > replicaPatience):
		if !isVain {
			a.slowReplicas.note()
		}
		if err := a.owner.leaveReplicas(a.views); err != nil {
			return err
		}
	case !isVain && !hasLasted && !a.hush.isOn():
		a.hush = a.startHush(a.stop.Context(), a.withDeciders(shardsOfViews(a.views), torn), true, hushLimit)
	case !isFirst:
		a.urgeIfStranded(torn, waited)
		pauseAfter(a.began)
	}
	if isFirst {
		a.began = backend.Now()
	}
	return a.stop.Err()
}

// urgeIfStranded has recovery look at the shards that have kept a reader waiting for long.
func (c *Coordinator) urgeIfStranded(torn []skew, waited time.Duration) {
	for i := 0; waited > hushLimit && i < len(torn); i++ {
		c.urge(torn[i].behind.conn.Shard)
	}
}

// pauseAfter pauses between two looks, for the longer the more time has passed since the first.
func pauseAfter(first backend.Moment) {
	time.Sleep(min(200*time.Microsecond+(backend.Now()-first)/4, 25*time.Millisecond))
}
