package backend

import (
	"hash/maphash"
	"slices"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// Past these, a transcript is given up.
const maxTranscriptBytes, maxTranscriptQueries, maxTranscriptRows = 16 << 10, 100, 10_000

// A Transcript is a connection's queries, each with a digest of its rows. It tells whether another snapshot would have given the same.
type Transcript struct {
	Settings *session.Settings // under which they ran

	entries  []transcriptEntry
	bytes    []byte       // of the queries and their parameters
	params   []wire.Value // whose data is in bytes
	rows     int
	isBroken bool // some query is missing
}

type transcriptEntry struct {
	query  wire.Query
	digest uint64
}

var transcriptSeed = maphash.MakeSeed()

// Len returns how many queries the transcript has, or -1 if it lacks some.
func (t *Transcript) Len() int {
	if t.isBroken {
		return -1
	}
	return len(t.entries)
}

// Break notes that a query is missing, or cannot be repeated.
func (t *Transcript) Break() { t.isBroken = true }

// Reset empties the transcript, and keeps its memory.
func (t *Transcript) Reset() {
	clear(t.entries)
	clear(t.params)
	*t = Transcript{entries: t.entries[:0], bytes: t.bytes[:0], params: t.params[:0]}
}

// Take returns the first n queries, which Len must once have counted, and leaves the transcript empty.
func (t *Transcript) Take(n int) Transcript {
	taken := *t
	taken.entries, taken.isBroken = t.entries[:n], false
	*t = Transcript{}
	return taken
}

// add returns the new entry's number, from 1, or 0 if there is no room.
func (t *Transcript) add(q wire.Query) int {
	const perParam = 32
	size := len(t.bytes) + len(q.SQL) + perParam*(len(t.params)+len(q.Params))
	for i := range q.Params {
		size += len(q.Params[i].Data)
	}
	if t.isBroken || size > maxTranscriptBytes || len(t.entries) == maxTranscriptQueries {
		t.Break()
		return 0
	}
	first := len(t.params)
	for _, param := range q.Params {
		param.Data = t.keep(param.Data)
		t.params = append(t.params, param)
	}
	q.SQL, q.Params = t.keep(q.SQL), t.params[first:]
	t.entries = append(t.entries, transcriptEntry{query: q})
	return len(t.entries)
}

func (t *Transcript) keep(data []byte) []byte {
	t.bytes = append(t.bytes, data...)
	return t.bytes[len(t.bytes)-len(data):]
}

func (t *Transcript) addRow(number int, payload []byte) {
	if t.rows++; t.rows > maxTranscriptRows {
		t.Break()
	}
	if !t.isBroken {
		digest := &t.entries[number-1].digest
		*digest = extend(*digest, maphash.Bytes(transcriptSeed, payload))
	}
}

func extend(digest, by uint64) uint64 {
	return maphash.Comparable(transcriptSeed, [2]uint64{digest, by})
}

// Digest stands for all the rows and counts of rows that a connection gets while it is on. Its Sum is 0 if there are none.
type Digest struct {
	IsOn bool
	Sum  uint64
}

func (d *Digest) add(data []byte) { d.Sum = extend(d.Sum, maphash.Bytes(transcriptSeed, data)) }

func (d *Digest) addOK(ok wire.OK) {
	if d.IsOn && (ok.AffectedRows > 0 || len(ok.Info) > 0) {
		d.Sum = extend(d.Sum, ok.AffectedRows)
		d.add(ok.Info)
	}
}

// Record starts or stops adding the client's queries to the transcript.
func (c *Conn) Record(on bool) {
	t := &c.Transcript
	c.isRecording = on
	if !on {
		return
	}
	if len(t.entries) == 0 {
		t.Settings = c.settings
	} else if t.Settings.ID() != c.settings.ID() {
		t.Break()
	}
}

// Repeat runs the queries of a transcript on a connection that has just begun to record, and reports whether they give the same rows.
func (c *Conn) Repeat(t Transcript) (isSame bool, err error) {
	for _, entry := range t.entries {
		if err := c.Send(entry.query); err != nil {
			return false, err
		}
		if _, err := c.Await(); err != nil {
			return false, err
		}
	}
	return c.Transcript.Len() >= 0 && slices.EqualFunc(c.Transcript.entries, t.entries, func(a, b transcriptEntry) bool { return a.digest == b.digest }), nil
}

// Aside leaves the connection's queries out of its transcript and its digest, until resume is called.
func (c *Conn) Aside() (resume func()) {
	isRecording, digest := c.isRecording, c.Digest
	c.isRecording, c.Digest = false, Digest{}
	return func() { c.isRecording, c.Digest = isRecording, digest }
}
