package wire

import (
	"slices"
	"sync"
)

// Collation stands for the name of one, in the room that a Value has to spare. Zero is none.
type Collation uint16

// collations has the names that servers have given, which are a few hundred at most.
var collations = struct {
	sync.Mutex
	names []string
}{names: []string{""}}

// CollationNamed returns the collation of a name that a server has given, and registers it if it is new.
func CollationNamed(name string) Collation {
	collations.Lock()
	defer collations.Unlock()
	if !slices.Contains(collations.names, name) {
		collations.names = append(collations.names, name)
	}
	return Collation(slices.Index(collations.names, name))
}

func (c Collation) String() string {
	collations.Lock()
	defer collations.Unlock()
	return collations.names[c]
}
