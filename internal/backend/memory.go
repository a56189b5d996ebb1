package backend

import (
	"bytes"
	"errors"

	"shardgate/internal/wire"
)

// ChargeTo has a meter bound the memory for large rows, until StopCharging.
// A row that it refuses is dropped, and the rest of the result can still be read.
func (c *channel) ChargeTo(meter wire.Meter) { c.wire.ChargeTo(meter) }

// StopCharging lets go of the meter and the observer, and of the memory that large rows and statements took.
func (c *channel) StopCharging() {
	c.wire.ChargeTo(nil)
	c.observer = nil
	if cap(c.scratch) > maxStatementBytes {
		c.scratch = nil
	}
	if len(c.End.Info) == 0 { // it would keep the buffer that it points into
		c.End.Info = nil
	}
}

// isDropped reports whether an error is only that a row was refused its memory.
func isDropped(err error) bool {
	_, is := errors.AsType[*wire.Dropped](err)
	return is
}

// copyRow returns a copy of the row that has just been read. If that is refused, it drops the rest of the result.
func (c *channel) copyRow(payload []byte) ([]byte, error) {
	if refusal := c.wire.ChargeCopy(payload); refusal != nil {
		return nil, errors.Join(refusal, c.SkipRows())
	}
	return bytes.Clone(payload), nil
}
