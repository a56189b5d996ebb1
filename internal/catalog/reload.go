package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Try reports why a configuration could not take the place of the present one. trial is a fleet made for it. Nothing is changed.
func (c *Catalog) Try(ctx context.Context, config *conf.Config, trial *backend.Fleet) error {
	var faults []error
	tried := newCatalog(config, trial, slog.New(slog.DiscardHandler))
	tried.traits.Store(c.traits.Load())
	for _, k := range tried.all() {
		old := c.trackerOf(k.file.Name)
		if old != nil {
			var unchanged bool
			if err := old.inTurn(ctx, func() error {
				unchanged, k.basis = reflect.DeepEqual(old.file, k.file), old.basis // so that it must be the same cluster
				return nil
			}); err != nil {
				return err
			}
			if unchanged {
				continue
			}
		}
		s := k.refresh(ctx)
		faults = slices.Concat(faults, s.faults, slices.DeleteFunc(k.checkReplicas(ctx), func(err error) bool { return errors.Unwrap(err) != nil }))
		if s.faults == nil {
			faults = append(faults, s.err)
		}
		if old != nil {
			faults = append(faults, s.tables.suspends(old.cluster.Load().Database)...)
		}
	}
	return errors.Join(faults...)
}

// suspends reports the tables that are in use now, and would have to wait for a shard because of a new rule.
func (tp *tablePlanner) suspends(now *schema.Database) (faults []error) {
	for _, name := range tp.deferred {
		if t := now.Tables[name]; t != nil && t.Definition != nil && t.Unusable == nil {
			faults = append(faults, fmt.Errorf("table %s.%s: its new rule cannot be checked while a shard is down; "+
				"keep the old one until all are up", now.Name, t.Name()))
		}
	}
	return faults
}

// Update takes up a configuration that has been tried, and that the fleet has already. What it cannot record now, Watch does later.
func (c *Catalog) Update(ctx context.Context, config *conf.Config, fleet *backend.Fleet) {
	for _, d := range config.Databases {
		k := c.trackerOf(d.Name)
		if k == nil {
			k = newSchemaTracker(c, d, fleet)
			c.trackers.Store(new(append(slices.Clone(c.all()), k)))
			_ = k.sync(ctx, lenient) // it fails only if ctx has ended
			c.publish()
			continue
		}
		if err := k.inTurn(ctx, func() error {
			if reflect.DeepEqual(k.file, d) {
				return nil
			}
			k.take(d, fleet)
			return k.syncInTurn(ctx, lenient)
		}); err != nil {
			c.log.Warn("the file's rules have not been taken up in time; reload again", "database", d.Name, "reason", err)
		}
		time.Sleep(time.Until(k.announced.Load().Add(NoticeTime)))
	}
}

func (c *Catalog) trackerOf(database string) *schemaTracker {
	for _, k := range c.all() {
		if k.cluster.Load().Database.Name == database {
			return k
		}
	}
	return nil
}
