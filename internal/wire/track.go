package wire

import "github.com/go-mysql-org/go-mysql/mysql"

// Changes is the part of an OK packet that tells a driver how its session has changed: a list of entries, each with a type and a length.
type Changes []byte

// WithVariable adds the new value of a system variable.
func (c Changes) WithVariable(name, value string) Changes {
	return c.with(mysql.SESSION_TRACK_SYSTEM_VARIABLES, appendCounted(appendCounted(nil, []byte(name)), []byte(value)))
}

// WithSchema adds the new default database.
func (c Changes) WithSchema(name string) Changes {
	return c.with(mysql.SESSION_TRACK_SCHEMA, appendCounted(nil, []byte(name)))
}

// WithStateChange adds the mark that the session has changed in some way.
func (c Changes) WithStateChange() Changes {
	return c.with(mysql.SESSION_TRACK_STATE_CHANGE, []byte("1"))
}

func (c Changes) with(entryType byte, data []byte) Changes {
	return appendCounted(append(c, entryType), data)
}

// Variables yields the names and values of the system variables among the changes.
func (c Changes) Variables(yield func(name, value string) bool) {
	for d := (decoder{rest: c}); len(d.rest) > 0; {
		entryType, entry := d.fixed(1), decoder{rest: d.counted()}
		if entryType == mysql.SESSION_TRACK_SYSTEM_VARIABLES && !yield(string(entry.counted()), string(entry.counted())) {
			return
		}
	}
}
