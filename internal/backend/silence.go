package backend

import (
	"context"
	"maps"
	"slices"
	"time"

	"shardgate/internal/guard"
)

// A connection can go silent while its server is healthy, as when a firewall forgets it. No deadline could tell that
// from a long statement, so the watch asks the server. If the proxy waits for a connection, and the server keeps saying
// that it has nothing to do for it, the request or its reply has been lost. The connection is then cut, and killed
// on the server, where it would keep its locks.

const (
	silenceTick     = 100 * time.Millisecond
	inquiryInterval = time.Second             // also how long a wait lasts before the server is asked
	silenceLimit    = 1900 * time.Millisecond // over which the server must have been found idle: three inquiries
	orphanLife      = 10 * time.Minute        // for which a server that cannot be reached is tried

	// unconfirmedLimit is how long a server that is asked about a statement may send nothing at all, before that is cut if it has been stopped.
	unconfirmedLimit = controlPatience + silenceTick
)

// A stall is a wait on a socket during which nothing has moved, or a socket that is an orphan.
type stall struct {
	*socket
	seenActivity, seenBytes uint64
	since                   Moment
	isOrphan                bool

	firstIdle, lastIdle Moment // of the latest inquiries in a row that have found the server idle
	dueSince            Moment // since when the server has been due to say that it is at work; zero if it has
}

func (st *stall) idleFor() time.Duration { return st.lastIdle - st.firstIdle }

// A silenceWatch is for one goroutine, which never waits for the server.
type silenceWatch struct {
	*Server
	stalls  map[*socket]*stall
	asked   Moment
	asking  bool
	answers chan []finding
}

// watchSilence runs for as long as the server has sockets or orphans.
func (s *Server) watchSilence(context.Context) {
	w := &silenceWatch{Server: s, stalls: map[*socket]*stall{}, answers: make(chan []finding, 1)}
	for ticks := time.Tick(silenceTick); ; {
		select {
		case findings := <-w.answers:
			w.asking = false
			w.judge(findings)
		case <-ticks:
			if !w.look() {
				return
			}
			w.cutStopped()
			w.inquire()
		}
	}
}

// look brings the stalls up to date. It reports whether there is anything left to watch.
func (w *silenceWatch) look() bool {
	now := Now()
	w.mu.Lock()
	open, orphans := w.socketsTo(anyIdentity), w.orphans
	goesOn := len(open) > 0 || len(orphans)+len(w.stalls) > 0 && !w.fleet.closed.Load()
	w.orphans, w.watched = nil, goesOn
	w.mu.Unlock()

	last := w.stalls
	w.stalls = map[*socket]*stall{}
	for _, socket := range open {
		activity := socket.activity.Load()
		if socket.peer.Load() == nil || !socket.isAwaited(activity, now) {
			continue
		}
		st, bytes := last[socket], socket.bytesMoved()
		if st == nil || st.seenActivity != activity || st.seenBytes != bytes {
			st = &stall{socket: socket, seenActivity: activity, seenBytes: bytes, since: now}
		} else if activity&underWayMask != 0 {
			socket.stop.Load().noteStall(now)
		}
		w.stalls[socket] = st
	}
	for _, socket := range orphans {
		w.stalls[socket] = &stall{socket: socket, since: now, isOrphan: true}
	}
	for socket, st := range last {
		if st.isOrphan && now-st.since < orphanLife {
			w.stalls[socket] = st
		}
	}
	return goesOn
}

// isAwaited also holds for a socket whose reply is next in line, so that a statement's silent connections are found together.
func (s *socket) isAwaited(activity uint64, now Moment) bool {
	return activity&underWayMask != 0 || activity&wroteLast != 0 && s.stop.Load().hasStalled(now-inquiryInterval) && !s.hasUnread()
}

// cutStopped ends the waits of statements that KILL or their time-out has stopped.
func (w *silenceWatch) cutStopped() {
	now := Now()
	for _, st := range w.stalls {
		pulled, patience := st.stop.Load().pulled()
		if st.isOrphan || pulled == 0 || now-st.since < silenceTick {
			continue
		}
		if now-pulled >= patience || st.dueSince != 0 && now-max(st.dueSince, Moment(w.heard.Load())) >= unconfirmedLimit {
			st.cut(st.seenActivity)
		}
	}
}

func (st *stall) isStopped() bool { return !st.isOrphan && st.stop.Load().Err() != nil }

// inquire starts to ask the server about the stalls, if any has lasted long enough.
func (w *silenceWatch) inquire() {
	now := Now()
	stalls := slices.Collect(maps.Values(w.stalls))
	isDue := func(st *stall) bool {
		if st.isStopped() || st.isOrphan && st.activity.Load()&wasCut != 0 && st.since > w.asked {
			return true
		}
		return now-max(st.since, w.asked) >= inquiryInterval-silenceTick/2
	}
	for _, st := range stalls {
		if st.dueSince == 0 && isDue(st) {
			st.dueSince = now
		}
	}
	if w.asking || !slices.ContainsFunc(stalls, isDue) {
		return
	}
	w.asking, w.asked = true, now
	questions := make([]finding, len(stalls))
	for i, st := range stalls {
		hasLingered := st.activity.Load()&wasCut != 0 || st.firstIdle != 0
		questions[i] = finding{stall: st, peer: st.peer.Load(), killIfIdle: st.isOrphan && hasLingered}
	}
	guard.Go(func() {
		defer func() { w.answers <- questions }()
		w.investigate(questions)
	})
}

func (w *silenceWatch) judge(findings []finding) {
	var silent []*stall
	for _, f := range findings {
		st := f.stall
		switch {
		case w.stalls[st.socket] != st: // it has moved since
		case f.state == unknown:
			st.firstIdle, st.lastIdle = 0, 0
		case f.state == atWork:
			st.firstIdle, st.lastIdle, st.dueSince = 0, 0, 0
		case f.state == gone && st.isOrphan:
			delete(w.stalls, st.socket)
		case st.firstIdle == 0:
			st.firstIdle, st.lastIdle = Now(), Now()
		default:
			st.lastIdle = Now()
			if st.isSilent() {
				silent = append(silent, st)
			}
		}
	}
	if silent != nil {
		w.DistrustIdle() // first, so that a statement which is sent again does not get the next one
	}
	for _, st := range silent {
		st.cut(st.seenActivity)
	}
}

func (st *stall) isSilent() bool {
	return !st.isOrphan && (st.idleFor() >= silenceLimit || st.isStopped()) && st.bytesMoved() == st.seenBytes
}
