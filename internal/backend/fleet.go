package backend

import (
	"slices"
	"sync/atomic"
	"time"

	"shardgate/conf"
)

const connectTimeout = 3 * time.Second // unless the DSN has a timeout

// Fleet is all the shards and servers of a configuration. Through changes of that, a shard,
// a server and a backend stay the same object, so transactions under way are not disturbed.
type Fleet struct {
	Gathers      *Places       // gather.max_concurrent
	PoolRefusals atomic.Uint64 // not kept by server, as the sum must not fall when one leaves

	shards   atomic.Pointer[[]*Shard]
	servers  atomic.Pointer[[]*Server]
	patience atomic.Int64
	closed   atomic.Bool
	accounts []*account
	named    int // how many shards it has had
}

// NewFleet returns a fleet whose shards are all barred. Nothing connects until it must.
func NewFleet(config *conf.Config) (*Fleet, error) {
	f := &Fleet{Gathers: NewPlaces(config.Gather.MaxConcurrent)}
	f.shards.Store(new([]*Shard))
	f.servers.Store(new([]*Server))
	return f, f.Update(config)
}

// Listed returns the shards that the file names, and those that it has named and that are still in their clusters.
func (f *Fleet) Listed() []*Shard { return *f.shards.Load() }

// Shards returns the listed shards that have not been dismissed.
func (f *Fleet) Shards() []*Shard {
	return slices.DeleteFunc(slices.Clone(f.Listed()), func(s *Shard) bool { return s.standing.Load().outside })
}

// Including returns a configuration with those of the fleet's shards that it lacks, and that are wanted.
func (f *Fleet) Including(config *conf.Config, wanted func(*Shard) bool) *conf.Config {
	all := *config
	all.Databases = slices.Clone(config.Databases)
	for _, s := range f.Shards() {
		if i := slices.IndexFunc(all.Databases, func(d conf.Database) bool { return d.Name == s.Database }); i >= 0 && !s.IsIn(config) && wanted(s) {
			var dsns []conf.Secret
			for _, b := range s.Backends() {
				dsns = append(dsns, conf.Secret(b.dsn().FormatDSN()))
			}
			all.Databases[i].Shards = append(slices.Clip(all.Databases[i].Shards), conf.Shard{Name: s.Name, Primary: dsns[0], Replicas: dsns[1:]})
		}
	}
	return &all
}

// IsStale reports whether an update would forget a shard.
func (f *Fleet) IsStale(config *conf.Config) bool {
	return slices.ContainsFunc(f.Listed(), func(s *Shard) bool { return s.standing.Load().outside && !s.IsIn(config) })
}

// IsIn reports whether a configuration names the shard.
func (s *Shard) IsIn(config *conf.Config) bool {
	return slices.ContainsFunc(config.Databases, func(d conf.Database) bool {
		return d.Name == s.Database && slices.ContainsFunc(d.Shards, func(member conf.Shard) bool { return member.Name == s.Name })
	})
}

// Servers returns those that have backends.
func (f *Fleet) Servers() []*Server { return *f.servers.Load() }

// Patience returns pool.wait_timeout.
func (f *Fleet) Patience() time.Duration { return time.Duration(f.patience.Load()) }

// ShardsOf returns a database's listed shards.
func (f *Fleet) ShardsOf(database string) []*Shard {
	return slices.DeleteFunc(slices.Clone(f.Listed()), func(s *Shard) bool { return s.Database != database })
}

// Close closes the connections that are not lent out.
func (f *Fleet) Close() {
	f.closed.Store(true)
	for _, a := range f.accounts {
		a.close()
	}
	for _, s := range f.Servers() {
		s.CloseIdle()
	}
}
