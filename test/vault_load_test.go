package test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

const deadlock = 1213

// A score is how the runs of one kind have ended.
type score struct {
	checked, torn      int
	retries, vainTries int            // after error 1213, and those that got it again
	errors             map[string]int // by number
	examples           map[string]error
	took               time.Duration
}

// A vaultLoad is readers and writers of a vault, on each of two proxies.
type vaultLoad struct {
	*testing.T
	*vault
	dsns   []string
	around func(proxy int, run func())                                // each script
	timed  func(proxy int, statement string, send func() error) error // each statement

	clients sync.WaitGroup
	stop    func()
	recess  sync.RWMutex // keeps new scripts from starting

	mu      sync.Mutex
	readers []kind // that are still run
	scores  map[string]*score
}

func newVaultLoad(t *testing.T, dsns ...string) *vaultLoad {
	setUp := connect(t, dsns[0])
	defer setUp.close()
	return &vaultLoad{
		T: t, vault: openVault(t, setUp.db), dsns: dsns, readers: vaultReaders(), scores: map[string]*score{},
		around: func(_ int, run func()) { run() }, timed: func(_ int, _ string, send func() error) error { return send() },
	}
}

// start gives each proxy two readers and two writers.
func (l *vaultLoad) start() {
	ctx, cancel := context.WithCancel(l.Context())
	l.stop = func() {
		cancel()
		l.clients.Wait()
	}
	l.Cleanup(l.stop)
	for i := range 4 {
		l.clients.Go(func() { l.keepRunning(ctx, i%2, uint64(i), l.anyReader) })
		l.clients.Go(func() { l.keepRunning(ctx, i%2, uint64(4+i), anyWriter) })
	}
}

func (l *vaultLoad) anyReader(random *rand.Rand) kind {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.readers[random.IntN(len(l.readers))]
}

const writerOf = "writer of "

func anyWriter(random *rand.Rand) kind {
	time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond)))) // or replicas would never catch up
	k := vaultWriters[random.IntN(len(vaultWriters))]
	k.name = writerOf + k.name
	return k
}

func (l *vaultLoad) keepRunning(ctx context.Context, proxy int, stream uint64, next func(*rand.Rand) kind) {
	db, err := sql.Open("mysql", l.dsns[proxy])
	if err != nil {
		l.Error(err)
		return
	}
	defer db.Close()
	db.SetMaxIdleConns(0) // so that a session ends when it is closed
	random, sessions := rand.New(rand.NewPCG(*seed, 100+stream)), sessionsBySetting{}
	defer sessions.close()
	for ctx.Err() == nil {
		k, scriptSeed := next(random), random.Uint64()
		run := func(isRetry bool) (err error) {
			l.recess.RLock()
			defer l.recess.RUnlock()
			began := time.Now()
			t := newTeller(scriptSeed)
			t.vault = l.vault
			t.timed = func(statement string, send func() error) error { return l.timed(proxy, statement, send) }
			l.around(proxy, func() { err = sessions.run(db, k, t) })
			l.note(k, err, isRetry, time.Since(began))
			return err
		}
		err := run(false)
		if errorNumber(err) == deadlock {
			_ = run(true) // which is noted
		}
	}
}

// sessionsBySetting are those of one client.
type sessionsBySetting map[string]*sql.Conn

func (s sessionsBySetting) run(db *sql.DB, k kind, t *teller) error {
	if t.conn = s[k.setting]; t.conn == nil {
		t.conn, t.err = db.Conn(context.Background())
		if t.err == nil && k.setting != byDefault {
			t.ask(k.setting)
		}
	}
	k.script(t)
	s[k.setting] = t.conn
	if t.err == nil || errorNumber(t.err) == deadlock || errors.Is(t.err, errNotOnReplicas) {
		return t.err
	}
	if t.conn != nil {
		_ = t.conn.Close() // it may be lost
	}
	delete(s, k.setting)
	if !errors.Is(t.err, errTorn) {
		time.Sleep(50 * time.Millisecond) // spares a machine that is restarting a server
	}
	return t.err
}

func (s sessionsBySetting) close() {
	for _, conn := range s {
		_ = conn.Close() // it may be lost
	}
}

// note counts the outcome of a run.
func (l *vaultLoad) note(k kind, err error, isRetry bool, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.scoreOf(k.name)
	s.took += took
	if isRetry {
		s.retries++
	}
	name := fmt.Sprint(errorNumber(err))
	switch {
	case err == nil:
		s.checked++
		return
	case errors.Is(err, errNotOnReplicas):
		return
	case errors.Is(err, errTorn):
		s.checked, s.torn, s.examples["torn"] = s.checked+1, s.torn+1, err
		return
	case errorNumber(err) == 0:
		name = "lost"
	case errorNumber(err) == deadlock && isRetry:
		s.vainTries++
		l.Logf("the retry of %q has failed too: %v", k.name, err)
	}
	s.errors[name]++
	s.examples[name] = err
}

func (l *vaultLoad) scoreOf(kind string) *score {
	if l.scores[kind] == nil {
		l.scores[kind] = &score{errors: map[string]int{}, examples: map[string]error{}}
	}
	return l.scores[kind]
}

// checked returns how many runs of readers have got all their answers.
func (l *vaultLoad) checked() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, s := range l.scores {
		if !strings.HasPrefix(name, writerOf) {
			n += s.checked
		}
	}
	return n
}

// awaitChecked waits for a count of those, for as long as it keeps rising.
func (l *vaultLoad) awaitChecked(goal int) {
	for n := l.checked(); n < goal; n = l.checked() {
		eventually(l.T, func() error { return errorUnless(l.checked() >= min(goal, n+100)) })
	}
}

// awaitEach runs only the readers whose scores are not yet as wanted, until there are none.
func (l *vaultLoad) awaitEach(isWanted func(*score) bool) {
	l.Helper()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.readers = vaultReaders()
	}()
	for left := len(vaultReaders()); left > 0; {
		eventually(l.T, func() error {
			names := l.dropReaders(isWanted)
			if len(names) == left {
				return fmt.Errorf("still waiting for %q", names)
			}
			left = len(names)
			return nil
		})
	}
}

func (l *vaultLoad) dropReaders(isDone func(*score) bool) (left []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	readers := slices.DeleteFunc(vaultReaders(), func(k kind) bool { return isDone(l.scoreOf(k.name)) })
	for _, k := range readers {
		left, l.readers = append(left, k.name), readers
	}
	return left
}

func wasChecked(s *score) bool { return s.checked > 0 }

// finish stops the load, logs the scores, and fails the test if any read was torn.
func (l *vaultLoad) finish() {
	l.stop()
	l.logScores()
	for name, s := range l.scores {
		if s.torn > 0 {
			l.Errorf("%s: %d reads were torn, such as: %v", name, s.torn, s.examples["torn"])
		}
	}
}

func (l *vaultLoad) logScores() {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "kind\tchecked\ttorn\tretries\t1213 again\tseconds\terrors")
	for _, name := range slices.Sorted(maps.Keys(l.scores)) {
		s := l.scores[name]
		failures := strings.Trim(fmt.Sprint(s.errors), "map[]")
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%.1f\t%s\n", name, s.checked, s.torn, s.retries, s.vainTries, s.took.Seconds(), failures)
	}
	must(l.T, table.Flush())
	l.Logf("%d reads were checked\n%s", l.checked(), &text)
}

// allowOnlyRetries is for a load without faults, once it is finished. Only a transaction may have failed, with 1213, and seldom twice.
func (l *vaultLoad) allowOnlyRetries() {
	retries, vainTries := 0, 0
	for name, s := range l.scores {
		retries, vainTries = retries+s.retries, vainTries+s.vainTries
		for number, count := range s.errors {
			if number != fmt.Sprint(deadlock) || strings.HasPrefix(name, lone) {
				l.Errorf("%s: %d runs failed like this: %v", name, count, s.examples[number])
			}
		}
	}
	if vainTries > 1+retries/20 {
		l.Errorf("%d of %d retries got error 1213 again", vainTries, retries)
	}
}
