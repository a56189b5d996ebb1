package memory

import (
	"io"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestASpillReadsBackAcrossMemoryAndAFileThatFillsUp(t *testing.T) {
	b := NewBudget(16 * megabyte)
	b.fileBytes.Store(maxFileBytes - 100_000)
	s, data := b.Open().NewSpill(100_000), make([]byte, 300_000)
	for i := range data {
		data[i] = byte(rand.Int())
	}
	for piece := range slices.Chunk(data, 7001) {
		if _, err := s.Write(piece); err != nil {
			t.Fatal(err)
		}
	}
	if s.head.size == 0 || s.fileSize == 0 || s.tail.size == 0 {
		t.Errorf("its parts have %d, %d and %d bytes", s.head.size, s.fileSize, s.tail.size)
	}
	if got, err := io.ReadAll(io.NewSectionReader(s, 0, s.Size())); err != nil || !slices.Equal(got, data) {
		t.Errorf("read %d bytes that differ, %v", len(got), err)
	}
	_ = s.Close()
	if lent, _ := b.Usage(); lent != 0 || b.fileBytes.Load() != maxFileBytes-100_000 {
		t.Errorf("%d bytes are still lent, and files have %d", lent, b.fileBytes.Load())
	}
}
