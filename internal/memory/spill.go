package memory

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"shardgate/internal/wire"
)

const (
	// maxFileBytes bounds the files of all spills together.
	maxFileBytes = 16 << 30
	blockBytes   = 64 << 10
)

// Spill holds bytes for reading later: the first in memory, and the rest in a file that has no name.
// Where no file can take them, they stay in memory for as long as the account can keep them.
type Spill struct {
	account  *Account
	inMemory int // how much it holds before it tries a file

	head, tail blocks // before and after the file's bytes
	file       *os.File
	fileSize   int64
	fileFault  error // why the file takes no more
}

// NewSpill returns an empty spill. Close must follow.
func (a *Account) NewSpill(inMemory int) *Spill { return &Spill{account: a, inMemory: inMemory} }

// Size returns how many bytes have been written.
func (s *Spill) Size() int64 { return s.head.size + s.fileSize + s.tail.size }

func (s *Spill) Write(p []byte) (int, error) {
	if s.Size() == s.head.size && int(s.head.size)+len(p) <= s.inMemory && s.account.tryKeep(len(p)) {
		s.head.write(p)
		return len(p), nil
	}
	if s.fileFault == nil {
		s.fileFault = s.writeToFile(p)
	}
	if s.fileFault == nil {
		return len(p), nil
	}
	if err := s.account.Keep(len(p)); err != nil {
		return 0, withFileFault(err, s.fileFault)
	}
	s.tail.write(p)
	return len(p), nil
}

func withFileFault(refusal, fault error) error {
	e := *wire.AsError(refusal)
	e.Message += fmt.Sprintf(". The rows could not go to a temporary file: %v", fault)
	return &e
}

func (s *Spill) writeToFile(p []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "shardgate-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // at worst it is left to the system
	}
	all, size := &s.account.budget.fileBytes, int64(len(p))
	if all.Add(size) > maxFileBytes {
		err = fmt.Errorf("the proxy's files have %d bytes together", int64(maxFileBytes))
	} else {
		_, err = s.file.Write(p)
	}
	if err != nil {
		all.Add(-size)
		return err
	}
	s.fileSize += size
	return nil
}

// ReadAt is that of [io.ReaderAt].
func (s *Spill) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		var read int
		switch at := offset + int64(n) - s.head.size; {
		case at < 0:
			read = copy(p[n:], s.head.from(at+s.head.size))
		case at < s.fileSize:
			read, err = s.file.ReadAt(p[n:][:min(int64(len(p)-n), s.fileSize-at)], at)
		case at < s.fileSize+s.tail.size:
			read = copy(p[n:], s.tail.from(at-s.fileSize))
		default:
			err = io.EOF
		}
		n += read
	}
	return n, err
}

// Close gives back its memory and its file.
func (s *Spill) Close() error {
	s.account.Drop(int(s.head.size + s.tail.size))
	s.account.budget.fileBytes.Add(-s.fileSize)
	file := s.file
	*s = Spill{account: s.account}
	if file == nil {
		return nil
	}
	return file.Close()
}

// blocks are bytes in pieces of blockBytes, so that growing copies little.
type blocks struct {
	pieces [][]byte
	size   int64
}

func (b *blocks) write(p []byte) {
	for len(p) > 0 {
		n := min(len(p), blockBytes-int(b.size%blockBytes))
		if b.size%blockBytes == 0 {
			b.pieces = append(b.pieces, bytes.Clone(p[:n]))
		} else {
			b.pieces[len(b.pieces)-1] = append(b.pieces[len(b.pieces)-1], p[:n]...)
		}
		p, b.size = p[n:], b.size+int64(n)
	}
}

// from returns the rest of the piece that an offset is in.
func (b *blocks) from(offset int64) []byte { return b.pieces[offset/blockBytes][offset%blockBytes:] }
