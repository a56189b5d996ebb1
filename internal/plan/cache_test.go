package plan

import (
	"fmt"
	"strings"
	"testing"

	"shardgate/conf"
	"shardgate/internal/sqltext"
)

func statement(t *testing.T, text string) *sqltext.Statement {
	s := &sqltext.Statement{}
	if err := s.Read([]byte(text), sqltext.Dialect{}); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAPlanServesOnlyItsScopeAndGuards(t *testing.T) {
	a := &conf.User{}
	cache, scope := NewCache(), Scope{User: a, Database: "d"}
	byFirst, bySecond := &Plan{Reusable: true, Guards: []Guard{{6, "1"}}}, &Plan{Reusable: true, Guards: []Guard{{6, "2"}}}
	cache.Put(scope, statement(t, "SELECT 5, b ORDER BY 1"), byFirst)
	cache.Put(scope, statement(t, "SELECT 5, b ORDER BY 2"), bySecond)
	for text, want := range map[string]*Plan{"SELECT 6, b ORDER BY 1": byFirst, "SELECT 7, b ORDER BY 2": bySecond, "SELECT 5, b ORDER BY 3": nil} {
		if cache.Get(scope, statement(t, text)) != want {
			t.Errorf("%s got the wrong plan", text)
		}
	}
	for _, other := range []Scope{{User: &conf.User{}, Database: "d"}, {User: a}, {User: a, Database: "d", Mode: sqltext.PipesAsConcat}} {
		if cache.Get(other, statement(t, "SELECT 5, b ORDER BY 1")) != nil {
			t.Errorf("%v got another scope's plan", other)
		}
	}
}

func TestAFloodOfShapesSparesAPlanInUse(t *testing.T) {
	cache, hot, p := NewCache(), statement(t, "SELECT hot"), &Plan{Reusable: true}
	cache.Put(Scope{}, hot, p)
	for i := range 10 * cacheSets * cacheWays {
		if cache.Get(Scope{}, hot) != p {
			t.Fatalf("lost it after %d other shapes", i)
		}
		cache.Put(Scope{}, statement(t, fmt.Sprint("SELECT c", i)), &Plan{Reusable: true})
	}
}

func TestLargePlansFillOnlySoManyBytes(t *testing.T) {
	cache, hot, p := NewCache(), statement(t, "SELECT hot"), &Plan{Reusable: true}
	cache.Put(Scope{}, hot, p)
	for i := range 2000 {
		cache.Put(Scope{}, statement(t, fmt.Sprintf("SELECT %sx%d", strings.Repeat("a", 3000), i)), p)
		if cache.Get(Scope{}, hot) == nil {
			t.Fatalf("a plan in use was dropped after %d others", i)
		}
	}
	var bytes int64
	for set := range cache.slots {
		for way := range cacheWays {
			if e := cache.slots[set][way].Load(); e != nil {
				bytes += e.bytes
			}
		}
	}
	if bytes != cache.bytes.Load() || bytes > maxCacheBytes || bytes < maxCacheBytes/2 {
		t.Errorf("the cache has %d bytes, and counts %d", bytes, cache.bytes.Load())
	}
}
