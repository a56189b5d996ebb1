package wire

import (
	"bytes"
	"errors"
	"net"
	"testing"
)

type fixedMeter struct{ used, limit int }

var errNoRoom = errors.New("no room")

func (m *fixedMeter) Give(bytes int) { m.used -= bytes }

func (m *fixedMeter) Take(bytes int) error {
	if m.used+bytes > m.limit {
		return errNoRoom
	}
	m.used += bytes
	return nil
}

func TestARefusedPacketIsDroppedWhereverItIsRefused(t *testing.T) {
	pattern := bytes.Repeat([]byte("0123456"), maxFrame/7+streamBuffer)
	sizes := []int{streamBuffer - headerSize, streamBuffer, 1, 2 << 20, 0, maxFrame, 2, len(pattern), 3}
	for limit, mostRead := range map[int]int{0: streamBuffer - headerSize, 2 << 20: streamBuffer, 20 << 20: 2 << 20, 64 << 20: len(pattern)} {
		near, far := net.Pipe()
		sender, receiver, meter := NewConn(near, 0), NewConn(far, 1<<30), &fixedMeter{limit: limit}
		receiver.ChargeTo(meter)
		go func() {
			for _, size := range sizes {
				_ = sender.WritePacket(pattern[:size]) // the receiver notices
			}
			_ = sender.Flush()
		}()
		for _, size := range sizes {
			payload, err := receiver.ReadPacket()
			dropped, isDropped := errors.AsType[*Dropped](err)
			switch {
			case size <= mostRead && (err != nil || !bytes.Equal(payload, pattern[:size])):
				t.Fatalf("limit %d: sent %d bytes; got %d, %v", limit, size, len(payload), err)
			case size > mostRead && (!isDropped || !errors.Is(err, errNoRoom) || !bytes.HasPrefix(pattern, dropped.Head)):
				t.Fatalf("limit %d: sent %d bytes; got %v; want a refusal", limit, size, err)
			}
			receiver.Shrink()
			if meter.used != 0 {
				t.Fatalf("limit %d: %d bytes are still charged after %d", limit, meter.used, size)
			}
		}
	}
}
