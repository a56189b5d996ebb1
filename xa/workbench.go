package xa

import (
	"cmp"
	"slices"

	"shardgate/internal/backend"
)

// AdmitGather precedes the Enter of a statement that needs a Workbench. leave must follow.
func (t *Transaction) AdmitGather() (leave func(), err error) {
	return t.coordinator.fleet.AdmitGather(t.stop)
}

// Workbench gives the running statement a connection outside its transaction, which is interrupted with it.
// It tries the replicas of the statement's shards before their primaries, until one is fit. The caller shelves it after Leave.
func (t *Transaction) Workbench(need backend.Need, isFit func(*backend.Conn) error) (conn *backend.Conn, err error) {
	shards := shardsOf(plain(t.step.conns))
	need.Stop = t.stop
	places := t.reader.Workplaces(shards, t.attempt.number < maxAttempts)
	isReady := func(b *backend.Backend) bool {
		return (b == b.Shard.Primary()) == (places[0] == places[0].Shard.Primary()) && b.HasWorkbench()
	}
	if i := slices.IndexFunc(places, isReady); i > 0 {
		places[0], places[i] = places[i], places[0]
	}
	for _, b := range places {
		if conn, err = b.Workbench(need); err != nil {
			continue
		}
		if err = isFit(conn); err != nil {
			conn.Shelve()
			continue
		}
		if b != b.Shard.Primary() {
			t.attempt.replicas = append(t.attempt.replicas, b)
		}
		if err = t.watchWorkbench(conn); err != nil {
			conn.Shelve()
			break
		}
		return conn, nil
	}
	return nil, err
}

// watchWorkbench makes it one of the step's connections, unless those have been cancelled or interrupted without it.
func (w *Clock) watchWorkbench(conn *backend.Conn) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := cmp.Or(w.interrupted, w.stop.Err()); err != nil {
		return err
	}
	w.step.workbench = conn
	return nil
}
