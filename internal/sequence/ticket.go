package sequence

import (
	"context"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// A Ticket lets one statement with generated ids commit by itself, since those are posted. Return or Detach must follow.
type Ticket struct {
	span
	sequence *Sequence
	term     *term
	issued   backend.Moment

	// The sequence's mutex guards these.
	isRecalled     bool
	cancel         backend.Kill // while it is attached
	stopCancelling backend.Kill // if it was recalled while it was attached
}

// issue returns a ticket for new ids if they are posted. If more seem to be coming, it has those posted. It needs the mutex.
func (s *Sequence) issue(ids span, now backend.Moment) *Ticket {
	p := &s.pending
	if s.block.spare > 0 {
		p.busyUntil = now + linger
		if !p.isPosting {
			p.isPosting = true
			s.poster.crew.Go(s.keepPosted)
		}
	}
	if ids.First < p.from || !p.term.lasts(now+backend.Lease/2) {
		return nil
	}
	ticket := &Ticket{span: ids, sequence: s, term: p.term, issued: now}
	p.tickets[ticket] = true
	return ticket
}

// Attach precedes the statement on its connection, and reports whether it may still be sent.
// If the proxy stalls after this, others end that connection before they give its ids.
func (t *Ticket) Attach(conn *backend.Conn) (isValid bool, err error) {
	s := t.sequence
	if err := conn.Tag(s.poster.name); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.isRecalled || !t.term.lasts(backend.Now()) {
		return false, nil
	}
	t.cancel = conn.Canceller()
	return true, nil
}

// recall stops a statement that has long kept a client waiting, and may be waiting for that client itself. It needs the mutex.
func (t *Ticket) recall() {
	if t.isRecalled || backend.Now()-t.issued < recallAfter {
		return
	}
	t.isRecalled = true
	if t.cancel != nil {
		t.stopCancelling = repeat(t.cancel)
	}
}

// repeat sends a Kill for as long as a client may wait, since one can be lost or come before its statement. The Kill that it returns waits for the last.
func repeat(kill backend.Kill) backend.Kill {
	stop, result := make(chan struct{}), make(chan bool, 1)
	guard.Go(func() {
		isOver := true
		defer func() { result <- isOver }()
		for range pendingPatience / recallAfter {
			isOver = kill() && isOver
			select {
			case <-stop:
				return
			case <-time.After(recallAfter):
			}
		}
	})
	return func() bool {
		close(stop)
		return <-result
	}
}

// Detach follows the statement, and reports whether that has been told to stop. The ids stay posted while a server may still be running it.
func (t *Ticket) Detach(conn *backend.Conn) (wasRecalled bool) {
	s := t.sequence
	s.mu.Lock()
	stop := t.stopCancelling
	t.cancel = nil
	s.mu.Unlock()
	if stop != nil && !stop() { // it could hit the next statement
		conn.Close()
	}
	if conn.Lost() || conn.Busy() {
		t.returnAfter(conn.Ender())
	} else {
		t.Return()
	}
	return stop != nil
}

func (t *Ticket) returnAfter(end func(context.Context) error) {
	t.sequence.poster.crew.Go(func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, outagePatience)
		defer cancel()
		for limited.Err() == nil && end(limited) != nil {
			time.Sleep(postInterval)
		}
		if ctx.Err() == nil { // or else the posting stays, for another proxy to settle
			t.Return()
		}
	})
}

// Return says that no statement will commit by itself under the ticket. It does nothing for nil.
func (t *Ticket) Return() {
	if t != nil {
		t.sequence.mu.Lock()
		defer t.sequence.mu.Unlock()
		delete(t.sequence.pending.tickets, t)
	}
}
