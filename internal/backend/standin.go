package backend

import (
	"fmt"
	"net"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// StandIn returns a connection to a made-up shard, whose server is whatever answers on a socket. It belongs to no pool.
func StandIn(number int, socket net.Conn) *Conn {
	shard := &Shard{Database: "db", Name: fmt.Sprint("s", number), Index: number}
	b := &Backend{Shard: shard, Server: &Server{}}
	shard.primary.Store(b)
	shard.backends.Store(&[]*Backend{b})
	shard.standing.Store(&standing{Identity: Identity{Cluster: "c", Number: number}})
	return &Conn{Backend: b, Shard: shard, Pinned: true, wire: wire.NewConn(socket, largestPacket), settings: session.None}
}
