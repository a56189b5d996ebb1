package backend

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"shardgate/conf"
)

// An update brings a fleet to a configuration.
type update struct {
	*Fleet
	config  *conf.Config
	shards  []*Shard
	servers []*Server
	wanted  map[*Shard][]*login
	kept    map[*account]*login // with the login that each is to have
}

// Update changes nothing if it fails. It is for one goroutine at a time. A shard whose primary
// has left the file keeps it until another is set, and one that has itself left keeps all its backends until it is dismissed.
func (f *Fleet) Update(config *conf.Config) error {
	u := &update{
		Fleet: f, config: config, shards: slices.Clone(f.Listed()), servers: slices.Clone(f.Servers()),
		wanted: map[*Shard][]*login{}, kept: map[*account]*login{},
	}
	for _, d := range config.Databases {
		for _, member := range d.Shards {
			shard := u.shard(d.Name, member.Name)
			for _, address := range append([]conf.Secret{member.Primary}, member.Replicas...) {
				l, err := newLogin(address, config.BackendTLS)
				if err != nil {
					return fmt.Errorf("shard %s of %s: %w", member.Name, d.Name, err)
				}
				u.wanted[shard] = append(u.wanted[shard], l)
			}
		}
	}
	u.shards = slices.DeleteFunc(u.shards, func(s *Shard) bool { return u.wanted[s] == nil && s.standing.Load().outside })
	u.apply()
	return nil
}

func (u *update) shard(database, name string) *Shard {
	if i := slices.IndexFunc(u.shards, func(s *Shard) bool { return s.Database == database && s.Name == name }); i >= 0 {
		return u.shards[i]
	}
	s := &Shard{Database: database, Name: name, Index: u.named, logicalName: []byte(database)}
	u.named++
	s.backends.Store(new([]*Backend))
	u.shards = append(u.shards, s)
	return s
}

func (u *update) server(addr string) *Server {
	if i := slices.IndexFunc(u.servers, func(s *Server) bool { return s.Addr == addr }); i >= 0 {
		return u.servers[i]
	}
	size := u.config.Pool.MaxConnections
	s := &Server{
		Addr: addr, fleet: u.Fleet, sockets: map[*socket]string{},
		slots: NewPlaces(size), outerSlots: NewPlaces(outerSize(size)), extraSlots: NewPlaces(controlConnections),
	}
	s.backends.Store(new([]*Backend))
	u.servers = append(u.servers, s)
	return s
}

// existing returns the shard's backend that can take a login, or nil.
func (u *update) existing(shard *Shard, l *login) *Backend {
	for _, b := range shard.Backends() {
		if b.Server.Addr == l.dsn.Addr && b.Schema == l.dsn.DBName && (u.kept[b.account] == nil || u.kept[b.account].key == l.key) {
			u.kept[b.account] = l
			return b
		}
	}
	return nil
}

func (u *update) newBackend(shard *Shard, l *login) *Backend {
	b := &Backend{Shard: shard, Server: u.server(l.dsn.Addr), Schema: l.dsn.DBName}
	for a, other := range u.kept {
		if other.key == l.key {
			b.account = a
			return b
		}
	}
	b.account = openAccount(b.Server, l)
	u.kept[b.account] = l
	return b
}

func (u *update) apply() {
	next := map[*Shard][]*Backend{}
	for _, shard := range u.shards {
		for _, l := range u.wanted[shard] {
			next[shard] = append(next[shard], u.existing(shard, l))
		}
	}
	onServer := map[*Server][]*Backend{}
	for _, shard := range u.shards {
		backends := next[shard]
		if backends == nil {
			backends = slices.Clone(shard.Backends())
		}
		for i, b := range backends {
			if b == nil {
				b = u.newBackend(shard, u.wanted[shard][i])
			}
			backends[i], onServer[b.Server], u.kept[b.account] = b, append(onServer[b.Server], b), cmp.Or(u.kept[b.account], b.login.Load())
		}
		shard.backends.Store(&backends)
		if shard.Primary() == nil {
			shard.primary.Store(backends[0])
			shard.Bar(errors.New("it has not been reached yet"))
		}
	}
	for a, l := range u.kept {
		a.login.Store(l)
	}
	u.patience.Store(int64(u.config.Pool.WaitTimeout))
	u.Gathers.Resize(u.config.Gather.MaxConcurrent)
	for _, s := range u.servers {
		s.slots.Resize(u.config.Pool.MaxConnections)
		s.outerSlots.Resize(outerSize(u.config.Pool.MaxConnections))
		if onServer[s] == nil {
			watchDeparted(s.Backends()[0], Now(), 0)
		}
		s.setBackends(onServer[s])
	}
	servers := slices.DeleteFunc(u.servers, func(s *Server) bool { return onServer[s] == nil })
	u.Fleet.servers.Store(&servers)
	u.Fleet.shards.Store(&u.shards)
	for _, a := range u.accounts {
		if u.kept[a] == nil {
			time.AfterFunc(time.Minute, a.close) // work on its backends may be under way
		}
	}
	u.accounts = slices.Collect(maps.Keys(u.kept))
}

func (s *Server) setBackends(backends []*Backend) {
	var idle []*Conn
	s.mu.Lock()
	for _, b := range *s.backends.Swap(&backends) {
		if !slices.Contains(backends, b) {
			b.retired.Store(true)
			idle = append(idle, s.evict([]*Backend{b}, everyone)...)
		}
	}
	if backends == nil {
		idle, s.workbenches = append(idle, s.workbenches...), nil
	}
	s.mu.Unlock()
	for _, c := range idle {
		c.Quit()
	}
}

// Untried returns the backends of a fleet that this one lacks, or reaches with another login, or over TLS that may have changed.
func (f *Fleet) Untried(next *Fleet) (untried []*Backend) {
	known := map[string]*Backend{}
	for _, shard := range f.Listed() {
		for _, b := range shard.Backends() {
			known[b.login.Load().key+b.String()] = b
		}
	}
	for _, shard := range next.Shards() {
		for _, b := range shard.Backends() {
			l := b.login.Load()
			if old := known[l.key+b.String()]; old == nil || l.dsn.TLS != nil && !old.Server.down.Load() && !old.Server.silent.Load() {
				untried = append(untried, b)
			}
		}
	}
	return untried
}
