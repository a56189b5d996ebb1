package test

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"shardgate/proxy"
)

// A faultyLog panics when it is first told something, which stands for a bug in whoever tells it.
type faultyLog struct {
	slog.Handler
	trigger string
	sprung  *atomic.Bool
}

func (l faultyLog) Handle(_ context.Context, r slog.Record) error {
	if r.Message == l.trigger && !l.sprung.Swap(true) {
		panic("a bug that the test has planted")
	}
	return nil
}

// It runs alone, since all proxies of a process share the count of such panics.
func TestAPanicInBackgroundWorkIsSurvived(t *testing.T) {
	for _, s := range sites {
		t.Run(string(s.flavor), func(t *testing.T) { survivePanicOfMonitor(t, s.start(t)) })
	}
}

func survivePanicOfMonitor(t *testing.T, s *site) {
	server := s.spare(t)
	c := s.cluster(t, "t: {key: id, algorithm: mod}", server, s.servers[0])
	log := faultyLog{slog.NewTextHandler(io.Discard, nil), "a server does not answer", new(atomic.Bool)}
	ctx, stop := context.WithCancel(t.Context())
	listening, err := proxy.Listen(ctx, c.load(c.yaml()), slog.New(log))
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { listening.Serve(ctx) })
	defer serving.Wait()
	defer stop()
	g := &runningProxy{cluster: c, Server: listening}
	app := g.connect()
	app.exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")

	before := g.metric("panics_total")
	server.Kill()
	eventually(t, func() error { return errorUnless(g.metric("panics_total") == before+1) })
	app.expect("1", "SELECT id FROM t WHERE id = 1")
	must(t, server.Restart(t.Context()))
	g.awaitStatus(server, "primary", "up") // which only the monitor that panicked can find
}
