package catalog

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"shardgate/internal/schema"
)

// A pendingKey is a unique key that the shards do not have yet. Its maker holds a named lock on the home shard.
type pendingKey struct {
	Table string           `json:"table"` // in lower case
	Name  string           `json:"name"`
	Items []schema.KeyItem `json:"items"`
	Lock  string           `json:"lock"`
}

// addTo gives the key's table the index that it will need, unless it has that.
func (key pendingKey) addTo(d *schema.Database) {
	t := d.Table(key.Table)
	if x := PendingIndex(t, key.Name, key.Items); x != nil {
		t.Indexes = append(t.Indexes, x)
	}
}

// PendingIndex returns the further index that a table would need with a further unique key, or nil. That is also so if it lacks a column.
func PendingIndex(t *schema.Table, name string, items []schema.KeyItem) *schema.Index {
	if t.Key == nil {
		return nil
	}
	key := schema.Unique{Name: name, Items: items}
	for _, item := range items {
		switch {
		case item.Expression == "" && t.Definition.Column(item.Column) == nil:
			return nil
		case item.Expression != "" || item.Length > 0:
			key.Partial = true
		default:
			key.Columns = append(key.Columns, item.Column)
		}
	}
	definition := *t.Definition // which shares the columns
	definition.Uniques = append(slices.Clip(definition.Uniques), key)
	for _, x := range t.With(&definition).NeededIndexes() {
		if x.Name == name && !slices.ContainsFunc(t.Indexes, func(known *schema.Index) bool { return known.ID == x.ID }) {
			x.Table, x.Pending = t, true
			return x
		}
	}
	return nil
}

// AddPending has writers enforce a unique key that the shards do not have yet. Its index, if it needs one, is the one
// that the real key will have, so withdraw should follow the Announce of that. If this proxy dies, another withdraws it.
func (c *Cluster) AddPending(ctx context.Context, table, name string, items []schema.KeyItem) (withdraw func(), err error) {
	c = c.Now()
	if PendingIndex(c.Database.Table(table), name, items) == nil {
		return func() {}, c.Database.Unavailable
	}
	key := pendingKey{strings.ToLower(table), name, items, "pending " + rand.Text()}
	release, err := c.TryLock(ctx, key.Lock)
	if err != nil {
		return nil, err
	}
	withdraw = func() {
		defer release()
		_ = c.Now().withdraw(context.WithoutCancel(ctx), key.Lock) // or WithdrawAbandoned does
	}
	if _, err = c.edit(ctx, func(r *record) error {
		r.Pending = append(r.Pending, key)
		return nil
	}); err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

func (c *Cluster) withdraw(ctx context.Context, lock string) error {
	_, err := c.edit(ctx, func(r *record) error {
		r.Pending = slices.DeleteFunc(r.Pending, func(key pendingKey) bool { return key.Lock == lock })
		return nil
	})
	return err
}

// WithdrawAbandoned withdraws the pending keys whose makers have gone.
func (c *Cluster) WithdrawAbandoned(ctx context.Context) error {
	for _, key := range c.record.Pending {
		var isFree bool
		err := c.Shards[schema.Home].Control().QueryRowContext(ctx, "SELECT IS_FREE_LOCK(?)", c.lockName(key.Lock)).Scan(&isFree)
		if isFree {
			err = c.withdraw(ctx, key.Lock)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
