package reshard

import (
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
)

// logEvent returns an event that ends at an offset, of which its header has only 32 bits.
func logEvent(e replication.Event, size uint32, end uint64) *replication.BinlogEvent {
	return &replication.BinlogEvent{Header: &replication.EventHeader{EventSize: size, LogPos: uint32(end)}, Event: e}
}

func TestAPositionNeverWrapsAroundInAHugeFile(t *testing.T) {
	const gib, gtidSize = 1 << 30, 80
	log := newTracker(position{File: "binlog.000001", Offset: firstOffset})
	var offsets []uint32
	end := uint64(1000)
	for range 2 {
		end += gtidSize
		log.advance(logEvent(&replication.GTIDEvent{}, gtidSize, end))
		offsets = append(offsets, log.at.Offset)
		for range 5 {
			end += gib
			log.advance(logEvent(&replication.RowsEvent{}, gib, end))
		}
	}
	log.advance(logEvent(&replication.RotateEvent{NextLogName: []byte("binlog.000002"), Position: firstOffset}, 40, end+40))
	log.advance(logEvent(&replication.GTIDEvent{}, gtidSize, 200+gtidSize))
	offsets = append(offsets, log.at.Offset)
	if !slices.Equal(offsets, []uint32{1000, 1000, 200}) || log.at.File != "binlog.000002" {
		t.Errorf("the offsets were %v, the last in %s", offsets, log.at.File)
	}
}

func TestAnEventThatIsNotKnownIsNotSkipped(t *testing.T) {
	for kind, want := range map[replication.EventType]bool{replication.XID_EVENT: false, replication.INCIDENT_EVENT: true, 99: true} {
		strays := &leftover{written: &selector{}, switched: true}
		f := &follower{watches: map[[2]string]*watch{{"shop", "t"}: {leftover: strays}}, current: changes{}}
		f.handle(&replication.BinlogEvent{Header: &replication.EventHeader{EventType: kind}, Event: &replication.GenericEvent{}})
		if _, isDoubted := f.current[strays.written]; f.suspects != want || isDoubted != want {
			t.Errorf("after an event of type %d, the copies are suspected: %v; the strays: %v", kind, f.suspects, isDoubted)
		}
	}
}
