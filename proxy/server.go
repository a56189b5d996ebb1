// Package proxy serves MySQL clients from the shards of a configuration.
//
// Each client has one goroutine, which reads a command, runs it on borrowed backend
// connections and writes the reply. A fault of one client, a panic included, ends only its connection.
//
// A statement goes from commands.go through statement.go, which plans it, to dispatch.go, which hands
// it to its executor. It is run again only if it has had no effect and the client has heard nothing:
// after a change of placement (reroute.go) or of columns (stale.go), on another backend, or as a gather (replan.go).
package proxy

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/index"
	"shardgate/internal/memory"
	"shardgate/internal/reshard"
	"shardgate/internal/shapes"
	"shardgate/internal/status"
	"shardgate/readsplit"
	"shardgate/xa"
)

const (
	// shutdownPatience is how long Serve waits for commits under way, once it has closed the clients' connections.
	shutdownPatience = 10 * time.Second
	farewellTimeout  = 10 * time.Second
	auditPatience    = 5 * time.Second
)

// Server is a proxy whose ports are open. [Listen] makes one.
type Server struct {
	config      atomic.Pointer[conf.Config]
	reloading   sync.Mutex
	refitting   sync.Mutex // held while the fleet and the splitter change, which a shutdown must not come between
	log         *slog.Logger
	fleet       *backend.Fleet
	splitter    *readsplit.Splitter
	catalog     *catalog.Catalog
	coordinator *xa.Coordinator
	resharder   *reshard.Resharder
	metrics     *metrics
	shapes      *shapes.Table
	page        *status.Page
	slowLines   *rate.Limiter
	scatters    *backend.Places
	memory      *memory.Budget
	census      census
	draining    atomic.Bool

	listener, httpListener net.Listener
	lastID                 atomic.Uint32
	sessions               sync.Map // id, as a uint64 → *client
	lockHolders            sync.Map // *client → the id of the backend connection that has its named locks
	started                time.Time
}

// Listen checks a configuration against its shards, records its placement and opens its ports.
// A shard that is down is no error; statements that need it fail until it is up. Serve must follow.
func Listen(ctx context.Context, config *conf.Config, log *slog.Logger) (*Server, error) {
	fleet, splitter, err := reshard.OpenFleet(ctx, config, log)
	if err != nil {
		return nil, err
	}
	s := &Server{
		log: log, fleet: fleet, splitter: splitter, shapes: shapes.NewTable(),
		slowLines: rate.NewLimiter(slowLinesPerSecond, slowLinesPerSecond), scatters: backend.NewPlaces(config.Limits.MaxScatterStatements),
		memory: memory.NewBudget(config.Limits.MaxMemoryBytes), census: census{byUser: map[string]int{}},
	}
	s.config.Store(config)
	if err := s.open(ctx); err != nil {
		s.splitter.Close()
		fleet.Close()
		return nil, err
	}
	s.started = time.Now()
	s.lastID.Store(rand.Uint32N(1 << 30)) // so that a KILL which reaches another proxy finds no session there
	s.coordinator = xa.NewCoordinator(config, fleet, s.splitter, s.catalog.HasLeft, log)
	s.auditFirst(ctx)
	maxLag := func() time.Duration { return s.config.Load().ReplicaReads.MaxLag }
	s.resharder = &reshard.Resharder{Catalog: s.catalog, Splitter: splitter, Log: log, MaxLag: maxLag}
	s.metrics = newMetrics(s)
	s.page = &status.Page{Fleet: fleet, Splitter: s.splitter, Catalog: s.catalog, Coordinator: s.coordinator,
		Resharder: s.resharder, Shapes: s.shapes, Clients: &s.census.sockets, Totals: s.metrics.totals}
	return s, nil
}

// auditFirst keeps a proxy that starts from serving the rows of a torn transaction.
func (s *Server) auditFirst(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, auditPatience)
	defer cancel()
	s.coordinator.Audit(ctx)
}

// open records the placement last, so that a start which fails has changed nothing.
func (s *Server) open(ctx context.Context) (err error) {
	if err := xa.Admit(ctx, s.fleet, s.config.Load().Transactions.MultiShardWrites); err != nil {
		return err
	}
	if err := s.listen(ctx); err != nil {
		return err
	}
	if s.catalog, err = catalog.Open(ctx, s.config.Load(), s.fleet, s.log); err != nil {
		return errors.Join(err, s.listener.Close(), s.httpListener.Close())
	}
	return nil
}

func (s *Server) listen(ctx context.Context) (err error) {
	var listen net.ListenConfig
	if s.listener, err = listen.Listen(ctx, "tcp", s.config.Load().Listen); err != nil {
		return err
	}
	if s.httpListener, err = listen.Listen(ctx, "tcp", s.config.Load().HTTP); err != nil {
		return errors.Join(err, s.listener.Close())
	}
	return nil
}

// Addr returns the address for MySQL clients.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// HTTPAddr returns the address of the status page, /metrics, /healthz and /readyz.
func (s *Server) HTTPAddr() net.Addr { return s.httpListener.Addr() }

// MemoryLimit returns the present limits.max_memory_bytes, to which a program may fit its garbage collector.
func (s *Server) MemoryLimit() int { return s.config.Load().Limits.MaxMemoryBytes }

// Serve serves until ctx ends. It then fails /readyz, takes no more connections, and ends each session once
// that is outside a transaction. After shutdown.drain_timeout it ends the others, which rolls theirs back.
func (s *Server) Serve(ctx context.Context) {
	defer s.fleet.Close()
	web := &http.Server{
		Handler: s.routes(), ReadHeaderTimeout: farewellTimeout, IdleTimeout: 5 * time.Minute, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	admitted, dismiss := context.WithCancel(running)
	var background, clients sync.WaitGroup
	background.Go(func() { _ = web.Serve(s.httpListener) }) // it ends only when it is closed
	keeper := &index.Keeper{Catalog: s.catalog, Splitter: s.splitter, Config: s.config.Load, IsTorn: s.coordinator.IsTorn, Log: s.log}
	for _, run := range []func(context.Context){
		s.catalog.Watch, s.coordinator.Run, s.splitter.Run, s.resharder.Run, keeper.Run, s.followRecord, s.page.Run, s.reap,
	} {
		background.Go(func() { guard.Keep(running, run) })
	}
	background.Go(func() { guard.Keep(running, s.enforceLeftOutAtStart) })
	clients.Go(func() { s.accept(admitted, &clients) })
	s.log.Info("serving", "mysql", s.Addr().String(), "http", s.HTTPAddr().String())

	<-ctx.Done()
	s.draining.Store(true)
	s.log.Info("stopping once the open transactions have ended")
	_ = s.listener.Close() // it holds nothing that could be lost
	await(&clients, s.config.Load().Shutdown.DrainTimeout)
	dismiss()
	if !await(&clients, shutdownPatience) {
		s.log.Warn("stopping while statements are still running")
	}
	s.refitting.Lock()
	stop()
	s.refitting.Unlock()
	_ = web.Close()
	await(&background, shutdownPatience)
}

func await(work *sync.WaitGroup, patience time.Duration) (finished bool) {
	done := make(chan struct{})
	go func() {
		work.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

func (s *Server) accept(ctx context.Context, work *sync.WaitGroup) {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as too many open files, which passes
			s.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		work.Go(func() { s.serveClient(ctx, socket) })
	}
}
