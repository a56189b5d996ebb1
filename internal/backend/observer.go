package backend

// An Observer is told what passes over a connection. Several connections may call it at once, and it must keep none of the bytes.
type Observer interface {
	// Asked reports a query that is not one of those with which the proxy manages the connection.
	Asked(shard *Shard, sql []byte)
	// Moved reports a packet in either direction, and the rows that it holds or says were changed.
	Moved(shard *Shard, rows uint64, bytes int)
}

// ReportTo has an observer hear of the connection's traffic, until StopCharging.
func (c *channel) ReportTo(o Observer) { c.observer = o }

func (c *channel) report(rows uint64, bytes int) {
	if c.observer != nil {
		c.observer.Moved(c.Shard, rows, bytes)
	}
}

// withoutRows passes on only the bytes of a reply whose rows are the proxy's own.
type withoutRows struct{ Observer }

func (w withoutRows) Moved(shard *Shard, _ uint64, bytes int) { w.Observer.Moved(shard, 0, bytes) }
