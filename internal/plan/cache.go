package plan

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"

	"shardgate/conf"
	"shardgate/internal/sqltext"
)

const (
	cacheSets     = 1024
	cacheWays     = 8
	maxShapeBytes = 4 << 10 // larger statements are planned every time
	maxEntryBytes = 256 << 10
	maxCacheBytes = 32 << 20
)

// Scope is all that a plan depends on besides the catalog and the statement's shape.
type Scope struct {
	User     *conf.User // which is replaced when its rights change
	Database string
	Mode     sqltext.Mode
	Gathered bool // the plan is the one for when cheaper ones refuse
}

// Cache holds plans made from one catalog. It takes no locks, and a flood of
// shapes that are seen once replaces only plans that are not in use.
type Cache struct {
	bytes atomic.Int64
	_     [56]byte // keeps that off the line of what every lookup reads
	seed  maphash.Seed
	slots [cacheSets][cacheWays]atomic.Pointer[entry]
}

type entry struct {
	hash  uint64
	scope Scope
	shape []byte
	plan  *Plan
	bytes int64
	used  atomic.Bool
}

// NewCache returns an empty cache.
func NewCache() *Cache { return &Cache{seed: maphash.MakeSeed()} }

// Get returns the plan for a statement, or nil.
func (c *Cache) Get(scope Scope, s *sqltext.Statement) *Plan {
	hash := c.hash(scope, s)
	set := &c.slots[hash%cacheSets]
	for i := range set {
		if e := set[i].Load(); e != nil && e.hash == hash && e.scope == scope && bytes.Equal(e.shape, s.Shape) && e.plan.Fits(s) {
			if !e.used.Load() {
				e.used.Store(true)
			}
			return e.plan
		}
	}
	return nil
}

// Put offers the plan for a statement.
func (c *Cache) Put(scope Scope, s *sqltext.Statement, p *Plan) {
	size := sizeOfEntry(s, p)
	if !p.Reusable || len(s.Shape) > maxShapeBytes || size > maxEntryBytes || !c.makeRoom(size) {
		return
	}
	e := &entry{hash: c.hash(scope, s), scope: scope, shape: bytes.Clone(s.Shape), plan: p, bytes: size}
	set := &c.slots[e.hash%cacheSets]
	start := rand.IntN(cacheWays)
	for _, victimMayExist := range [...]bool{false, true} {
		for i := range cacheWays {
			slot := &set[(start+i)%cacheWays]
			if old := slot.Load(); old == nil || victimMayExist && !old.used.Load() {
				c.replace(slot, old, e)
				return
			}
		}
	}
	// All are in use. One must earn its place again, so that plans which were hot once do not stay for good.
	if e := set[start].Load(); e != nil {
		e.used.Store(false)
	}
}

// sizeOfEntry estimates the memory that a plan takes.
func sizeOfEntry(s *sqltext.Statement, p *Plan) int64 {
	const bytesPerPlan, bytesPerShapeByte = 1 << 10, 32
	size := bytesPerPlan + bytesPerShapeByte*len(s.Shape)
	for _, guard := range p.Guards {
		size += 2 * len(guard.Text)
	}
	return int64(size)
}

// makeRoom drops plans that are not in use until size more bytes fit, and reports whether they do. It looks at only a few.
func (c *Cache) makeRoom(size int64) bool {
	const looks = 256
	first := rand.IntN(cacheSets * cacheWays)
	for i := first; i < first+looks && c.bytes.Load()+size > maxCacheBytes; i++ {
		slot := &c.slots[i/cacheWays%cacheSets][i%cacheWays]
		if old := slot.Load(); old != nil && !old.used.Swap(false) {
			c.replace(slot, old, nil)
		}
	}
	return c.bytes.Load()+size <= maxCacheBytes
}

// replace changes a slot, unless somebody else just has.
func (c *Cache) replace(slot *atomic.Pointer[entry], old, next *entry) {
	if !slot.CompareAndSwap(old, next) {
		return
	}
	if old != nil {
		c.bytes.Add(-old.bytes)
	}
	if next != nil {
		c.bytes.Add(next.bytes)
	}
}

func (c *Cache) hash(scope Scope, s *sqltext.Statement) uint64 {
	return maphash.Bytes(c.seed, s.Shape) ^ maphash.Comparable(c.seed, scope)
}
