//go:build !linux

package backend

// bytesMoved is not known on this system, where only a read or write that returns counts as progress.
func (*socket) bytesMoved() uint64 { return 0 }
